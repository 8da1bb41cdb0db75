"""The table of sensitive files, and the user's additions to it."""

import fnmatch
import os
import random
import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ebph.footprints import sensitive
from ebph.footprints.entries import suffix_of
from ebph.kernel.loader.layout import const

PIECES = ["/", "/", "*", "?", "[ab]", "[/a]", "a", "b", ".", ".key", "conf", "é"]


def markers_in(path):
    """Returns what lookup.c looks up for this path."""
    names = path.split("/")[1:]
    found = {(const.MARK_LEAF, names[-1]), (const.MARK_SUFFIX, suffix_of(path))}
    for depth, name in enumerate(names, 1):
        found |= {(const.MARK_NAME, name), (const.MARK_STEM, os.fsdecode(os.fsencode(name)[:4]))}
        found.add((const.MARK_PAIR, "/".join(names[depth - 2 : depth])))
        found.add((const.MARK_PATH, "/" + "/".join(names[:depth])))
    return found


@pytest.mark.host_only
@given(
    st.sampled_from("/*"),
    st.lists(st.sampled_from(PIECES), max_size=7),
    st.randoms(use_true_random=False),
)
def test_every_path_that_matches_a_pattern_has_its_marker(start, pieces, chance):
    pattern = os.path.normpath(start + "".join(pieces)).replace("//", "/")
    fillers = {"*": ["", "x", "/x", "/x/", "x/y.z"], "?": "x/", "[ab]": "ab", "[/a]": "/a"}
    path = re.sub(r"[*?]|\[.*?]", lambda found: chance.choice(fillers.get(found[0], "a")), pattern)
    assume(fnmatch.fnmatchcase(path, pattern) and re.fullmatch("(/[^/]+)+", path))
    try:
        assert sensitive.marker_of(pattern) in markers_in(path)
    except ValueError as error:
        assert "could match any file" in str(error)


def test_the_kernel_lets_no_folder_cover_anything_in_the_table(actor):
    """The actor first learns the whole of its root, with every suffix."""
    document = actor.start().serve().daemon.export_profile(service=actor.name)
    wide = {"target": "/", "reach": "tree", "traits": const.TRAIT_SERVING}
    document["entries"] = [wide | {"action": "read"}, wide | {"action": "write"}]
    actor.daemon.call("import", profile=document)
    actor.do("chroot", actor.home).normalize()
    assert actor.verdicts("read", "/" + actor.file("plain").name) == []
    chance, expected = random.Random(1), set()
    for kind, patterns in sensitive._TABLE.items():
        for pattern in patterns.split():
            path = "/" + pattern.replace("*", f"x{chance.randrange(10**6)}").lstrip("/")
            actor.file(path[1:])
            actor.do(action := "write" if kind in ("persistence", "code") else "read", path)
            expected.add((action, path))
    assert {(e["action"], e["target"]) for e in actor.news() if e["severity"] == "high"} == expected


@pytest.mark.host_only
@pytest.mark.parametrize(
    ("pattern", "complaint"),
    [("config/*", "is not a full path"), ("*", "could match any file"), ("/", "every file")],
)
def test_a_pattern_that_cannot_work_is_refused(ebph, pattern, complaint):
    ebph.write_config(footprints={"sensitive": [pattern]})
    assert complaint in ebph.admin("reload", check=False).stderr
