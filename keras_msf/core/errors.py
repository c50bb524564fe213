"""The error for mistakes that the user can fix."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from keras_msf.core.text import printable_lines

_MAX_CAUSE_LENGTH = 200


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy, and the command line shows it without a traceback.

    Args:
        fault: What is wrong.
        remedy: What to do about it. When many files are reported at once, each remedy is shown only once.

    Example:
        >>> try:
        ...     msf.Classes.of(["floor", "floor"])
        ... except msf.InputError as error:
        ...     print(error)
        Class names must differ; repeated: floor.
    """

    # TensorFlow's AutoGraph would otherwise raise a type of its own in place of this one.
    ag_pass_through = True

    def __init__(self, fault: str, remedy: str = "") -> None:
        super().__init__(printable_lines(f"{fault} {remedy}".rstrip()))
        self.fault, self.remedy = fault, remedy

    def at(self, place: object) -> "InputError":
        """Return a copy that names a file or frame. It has no traceback, so keeping it keeps no images alive."""
        return InputError(self.fault if str(place) in self.fault else f"{place}: {self.fault}", self.remedy)


@contextmanager
def as_input_error(failures: tuple[type[Exception], ...], fault: str, remedy: str = "") -> Iterator[None]:
    """Turn a library's `failures` into an `InputError` that reads "fault: cause. remedy"."""
    try:
        yield
    except InputError:
        raise
    except failures as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{fault}: {cause[:_MAX_CAUSE_LENGTH].removesuffix('.')}.", remedy) from error


@contextmanager
def errors_at(place: object) -> Iterator[None]:
    """Name a file or frame in any `InputError`."""
    try:
        yield
    except InputError as error:
        raise error.at(place) from error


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
