"""Hostile bytes as harmless text."""


def decode(raw: bytes) -> str:
    """Valid Unicode for JSON: a byte that is not UTF-8 reads as `\\xff`."""
    return raw.decode(errors="backslashreplace")


def printable(text: str) -> str:
    """One line that cannot steer a terminal: control and formatting characters are spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
