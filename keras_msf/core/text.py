"""Users' text, made safe to print."""

import re

# Control characters, and those that reverse the text after them.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Escape control characters, line breaks included, so that a terminal shows them and does not act on them."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def printable_lines(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))
