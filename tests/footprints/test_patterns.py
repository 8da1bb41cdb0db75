"""The rows that the kernel matches paths by. tests/response/test_refusal.py runs them there."""

from fnmatch import fnmatchcase

from hypothesis import given
from hypothesis import strategies as st

from ebph.footprints import places
from ebph.footprints.patterns import pattern_rows
from ebph.footprints.sensitive import SensitiveFiles
from ebph.kernel.loader.layout import const

PARTS = st.sampled_from(["a", "b", "/", ".", "*", "?", "[ab]", "[!a]", "[]a]", "[a-c]", "["])


def classes_of(rows, path):
    rows = [int.from_bytes(row, "little") for row in rows]
    bits = rows[const.ROW_STARTS]
    for byte in path.encode():
        bits = bits << 1 & rows[byte] | bits & rows[const.ROW_STARS]
    return {each for each in range(const.PATH_CLASSES) if bits & rows[const.ROW_ENDS + each]}


@given(
    st.lists(st.lists(PARTS, max_size=6).map("".join), max_size=8), st.text("abc/.[]", max_size=6)
)
def test_the_rows_match_as_the_daemon_does(patterns, path):
    rows, left_out = pattern_rows(enumerate(patterns))
    wanted = {number for number, each in enumerate(patterns) if fnmatchcase(path, each)}
    assert (classes_of(rows, path), left_out) == (wanted, 0)


def test_the_built_in_patterns_leave_room_and_an_overflow_is_counted():
    def left_out(count):
        listed = SensitiveFiles([f"/srv/shop{n}/config/*.yaml" for n in range(count)])
        return pattern_rows((*places.patterns(), *listed.patterns()))[1]

    assert left_out(150) == 0 < left_out(1000)
