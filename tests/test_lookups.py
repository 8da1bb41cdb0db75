"""Walking a path name by name finds what the kernel finds."""

import os
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph import _lookups, _stalls
from tests.support.harness import wait_for

pytestmark = pytest.mark.host_only
NAMES = st.sampled_from(["a", "b", "file", "link", "other", ".", "..", ""])
PATHS = st.lists(NAMES, min_size=1, max_size=5).map("/".join)
TARGETS = st.tuples(st.sampled_from(["", "/"]), PATHS).map("".join).filter(bool)


def outcome(find):
    try:
        with _lookups.closing(find()) as found:
            return _lookups.path_of(found)
    except OSError:
        return None


@given(TARGETS, TARGETS, st.lists(PATHS.filter(lambda path: "file/" not in path), max_size=5))
def test_the_walk_agrees_with_the_kernel(first, second, paths):
    with (
        tempfile.TemporaryDirectory() as folder,
        _lookups.closing(os.open(folder, os.O_PATH)) as root,
    ):
        Path(folder, "a/b").mkdir(parents=True)
        Path(folder, "a/b/file").touch()
        Path(folder, "link").symlink_to(first.replace("file", "b"))
        Path(folder, "a/other").symlink_to(second.replace("file", "a"))
        for path in (os.fsencode(f"/{each}") for each in paths):
            walked = outcome(lambda: _stalls.guarded(lambda: _lookups._walk(root, path)))  # noqa: B023
            assert walked == outcome(lambda: _lookups.find(path, os.dup, root))  # noqa: B023
            assert walked is None or walked.startswith(os.fsencode(folder))


def test_a_status_is_that_of_stat(tmp_path):
    (path := tmp_path / "file").write_text("four")
    ours, theirs = _lookups.find(bytes(path), _lookups.status_of), path.stat()
    assert ours[:4] == (theirs.st_mode, theirs.st_ino, 4, theirs.st_mtime_ns)


def test_a_file_behind_an_automount_is_not_called_missing(tmp_path, mount):
    mount(tmp_path / "debug", "-t", "debugfs", "debugfs")
    behind = tmp_path / "debug/tracing"
    assert not behind.is_mount()
    try:
        assert not _lookups.is_missing(bytes(behind / "README"))
    finally:
        subprocess.run(["umount", behind], check=True)


def test_a_stuck_source_is_shown_and_refused_at_once_until_it_answers():
    reading, writing = os.pipe()

    def read(source):
        _stalls.enter(source, source)
        return os.read(reading, 1) if source == "the pipe" else b"other"

    for _ in range(2):
        with pytest.raises(_stalls.Stalled, match="the pipe does not answer"):
            _stalls.guarded(lambda: read("the pipe"), patience=0.05)
    assert [each.source for each in _stalls.stalls()] == ["the pipe"]
    assert _stalls.guarded(lambda: read("another")) == b"other"
    os.write(writing, b"12")
    while _stalls.stalls():
        os.sched_yield()
    assert _stalls.guarded(lambda: read("the pipe")) == b"2"


def test_a_job_that_only_waits_its_turn_is_no_stall():
    assert _stalls.guarded(lambda: threading.Event().wait(0.2), patience=0.02) is False


def test_a_chain_of_long_links_is_given_up_on_and_not_called_missing(tmp_path):
    (tmp_path / "a").mkdir()
    for number in range(30):
        (tmp_path / str(number)).symlink_to("a/../" * 800 + str(number + 1))
    with pytest.raises(_stalls.Stalled, match="over 256 names"):
        _lookups.start_of_file(bytes(tmp_path / "0"), 2)


def test_the_file_of_a_stuck_call_is_not_left_for_children_to_close(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    writing, opened = os.open(path, os.O_RDWR), []

    def read():
        _stalls.enter(path, "the pipe")
        opened.append(_stalls.open_for_call(str(path)))
        os.set_blocking(opened[0], True)
        os.read(opened[0], 1)

    with pytest.raises(_stalls.Stalled):
        _stalls.guarded(read, patience=0.05)
    wait_for(lambda: _lookups.path_of(opened[0]) == b"/dev/null")
    os.close(writing)
    wait_for(lambda: not _stalls.stalls())
