"""Keep users' text from acting on whatever shows it."""

import re

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """The text with control characters, which a terminal would obey, spelt out."""
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


def spreadsheet_text(text: str) -> str:
    """The text behind an apostrophe, if a spreadsheet would run it as a formula."""
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if risky else text
