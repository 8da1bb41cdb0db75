"""What the jails save."""

import math
import sqlite3

from hypothesis import given
from hypothesis import strategies as st

from ebph.bans import keys
from ebph.jails.messages import Checkpoint
from ebph.jails.store import Ban, JailStore
from tests.support.harness import REPOSITORY

KEYS = st.builds(
    lambda a, n: a + bytes([n]), st.binary(min_size=16, max_size=16), st.integers(0, 128)
)
TIMES = st.floats(1, 2**33)
BANS = st.builds(
    Ban, KEYS, st.just("a"), st.integers(1, 60_000), st.binary(), TIMES, TIMES | st.just(math.inf)
)


@given(st.lists(BANS, unique_by=lambda ban: ban.key), st.text("aé\n\udcff"), st.binary())
def test_bans_and_checkpoints_read_back(tmp_path_factory, bans, path, tallies):
    file, warnings = tmp_path_factory.mktemp("state") / "jails.sqlite", []
    files = [{"path": path, "inode": 2**63, "offset": 5, "mark": "00"}]
    checkpoints = {"a": Checkpoint({"files": files, "cursor": None, "time": 1}, tallies)}
    store = JailStore(file, warnings.append)
    store.save(bans, checkpoints)
    store.close()
    store = JailStore(file, warnings.append)
    assert [store.get(ban.key, "a") for ban in bans] == bans
    assert (store.checkpoints(), warnings) == (checkpoints, [])
    store.close()


def test_format_1_loads(tmp_path):
    file, warnings = tmp_path / "jails.sqlite", []
    sqlite3.connect(file).executescript((REPOSITORY / "tests/data/jails-v1.sql").read_text())
    store = JailStore(file, warnings.append)
    bans = store.in_force(["sshd"], 1_800_000_000)
    assert [(keys.as_text(ban.key), ban.expires) for ban in bans] == [
        ("2001:db8::/64", math.inf),
        ("203.0.113.7", 1_800_000_600),
    ]
    assert store.get(bans[1].key, "sshd").lines == b"bad 203.0.113.7\n"
    assert store.past(bans[1].key, "sshd", False).times == 3
    positions, tallies = store.checkpoints()["sshd"]
    assert (positions["files"][0]["offset"], len(tallies), warnings) == (4096, 25, [])
