"""The error for mistakes that the user can mend."""

from collections.abc import Collection, Sequence

_MOST_LISTED = 20


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy; the command line shows it alone."""


def refuse_all(summary: str, problems: Sequence[str]) -> None:
    """Raise one error that lists the problems, if there are any."""
    if not problems:
        return
    lines = [summary, *problems[:_MOST_LISTED]]
    if len(problems) > _MOST_LISTED:
        lines.append(f"and {len(problems) - _MOST_LISTED} more")
    raise InputError("\n  ".join(lines))


def check_choice(what: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")
