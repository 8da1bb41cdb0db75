"""A program's name that tries to break out of an event, and a way to make many events."""

import pytest

from ebph.client import RequestError

HOSTILE = "a\nPRIORITY=0\n`<!here>\x1b"


def make_noise(ebph, count):
    for _ in range(count):
        with pytest.raises(RequestError):
            ebph.set("x" * 900, "y" * 1000)
