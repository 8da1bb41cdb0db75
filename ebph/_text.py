"""Turning bytes that may be hostile into text that is safe to show."""


def decode(raw: bytes) -> str:
    """Returns valid Unicode for JSON: a byte that is not UTF-8 reads as `\\xff`."""
    return raw.decode(errors="backslashreplace")


def printable(text: str) -> str:
    """Returns the text as one line that cannot steer a terminal.

    Control and formatting characters are spelled out.
    """
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
