"""Failures that a user can act on. Their text names the cause and, if there is one, the remedy."""


class Failure(Exception):
    """An error whose text is shown to the user, without a traceback."""

    exit_code = 1


class BadInput(Failure):
    """A failure caused by a wrong argument, setting or input file."""

    exit_code = 2


def explain_os_error(error: OSError) -> str:
    reason = error.strerror or str(error)
    return f"{error.filename}: {reason}" if error.filename else reason
