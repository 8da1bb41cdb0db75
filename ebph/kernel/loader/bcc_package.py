"""Finding the BCC package that the distribution installed."""

import sys
from pathlib import Path

from ebph._errors import Failure

_SYSTEM_PACKAGES = ("lib/python3/dist-packages", "lib*/python3*/site-packages")


def find_bcc() -> Path:
    """Returns the folder of the distribution's bcc.

    PyPI's package of that name has no libbcc.py.
    """
    folders = [Path(entry) for entry in sys.path if entry]
    for pattern in _SYSTEM_PACKAGES:
        folders += sorted(Path("/usr").glob(pattern), reverse=True)
    for folder in folders:
        if (folder / "bcc/libbcc.py").is_file():
            return folder / "bcc"
    raise Failure(
        "BCC is missing; install python3-bpfcc (Debian, Ubuntu), python3-bcc (Fedora)"
        " or python-bcc (Arch), not PyPI's bcc"
    )
