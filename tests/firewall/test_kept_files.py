"""The daemon keeps the last good copy of each list file."""

import gzip
import os

import pytest

from tests.support.network import FAR, PEER

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


def test_a_file_that_yields_nothing_keeps_its_old_entries(site, tmp_path):
    path = tmp_path / "list"
    path.write_text(f"{FAR[4]}\n192.0.2.040\n")
    assert (
        f"{path}:2: '192.0.2.040' has a leading zero" in site.start(block_files=[path]).last.stderr
    )
    damage = [b"", b"# only\n", b"<html>503</html>", gzip.compress(PEER[4].encode() * 99)[:-9]]
    for content in damage:
        path.write_bytes(content)
        assert site.configure(block_files=[path])[-1].endswith("its earlier entries stay")
        assert not site.reaches(FAR[4])
    path.unlink()
    site.ebphd("stop").ebphd("start")
    assert "No such file" in site.last.stderr and not site.reaches(FAR[4])
    os.mkfifo(path)
    assert "not a regular file" in site.configure(block_files=[path])[0]
    path.unlink()
    path.write_text(PEER[4])
    assert site.configure(block_files=[path]) == []
    assert site.reaches(FAR[4]) and not site.reaches(PEER[4])
