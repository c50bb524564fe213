"""The error for mistakes that the user can mend."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from keras_msf.core.text import printable_lines


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy; the command line shows it alone.

    A `remedy` given apart from its `fault` is said once for all the files that share it.
    """

    # TensorFlow's AutoGraph would otherwise raise a type of its own in place of this one.
    ag_pass_through = True

    def __init__(self, fault: str, remedy: str = "") -> None:
        super().__init__(printable_lines(f"{fault} {remedy}".rstrip()))
        self.fault, self.remedy = fault, remedy

    def at(self, place: object) -> "InputError":
        """Return this error with a file or frame named in it. The copy holds no traceback, and so no pixels."""
        return InputError(self.fault if str(place) in self.fault else f"{place}: {self.fault}", self.remedy)


def refuse_all(summary: str, problems: Sequence[str | InputError]) -> None:
    """Raise one error that lists every problem, if there are any."""
    faults: dict[str, list[str]] = defaultdict(list)
    for problem in problems:
        error = InputError(problem) if isinstance(problem, str) else problem
        faults[error.remedy].append(f"  {error.fault}")
    lines = [line for remedy, group in faults.items() for line in (*group, remedy) if line]
    if lines:
        raise InputError("\n".join([summary, *lines]))


def check_choice(what: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")
