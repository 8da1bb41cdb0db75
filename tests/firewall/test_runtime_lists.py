"""A change to a list reaches both the disk and the kernel, or neither."""

import pytest

from ebph.client import RequestError
from tests.support.network import FAR, PEER

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


def test_a_full_disk_changes_nothing(site, mount):
    state = mount(site.daemon.paths.state, "-t", "tmpfs", "-o", "size=256k", "tmpfs")
    site.start().daemon.block(FAR[4])
    with pytest.raises(OSError, match="No space"):
        (state / "filler").write_bytes(bytes(1 << 20))
    with pytest.raises(RequestError, match="nothing is changed"):
        site.daemon.block(PEER[4])
    assert site.reaches(PEER[4]) and not site.reaches(FAR[4])
    (state / "filler").unlink()
    site.daemon.block(PEER[4])
    assert not site.reaches(PEER[4])
