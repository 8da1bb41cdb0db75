"""The commands that show and change the lists, against a running daemon."""

import json
import time

import pytest

from tests.support.network import FAR, PEER

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


def test_lists_and_why_give_every_entry_with_its_reason(wall, tmp_path):
    path, daemon = tmp_path / "drop.txt", wall.daemon
    path.write_text("; Spamhaus\n198.51.100.0/24 ; SBL1 \x1b[2J\n203.0.113.0/24\n")
    wall.configure(
        block=["198.51.0.0/16"], block_files=[path], rules=[{"action": "drop", "dport": 9}]
    )
    daemon.admin("block", FAR[4], "--for", "10m", "--reason", "[bold]probing\x1b[0m\n")
    listed = json.loads(daemon.admin("lists", "--json").stdout)
    assert [(row["source"], row["address"], row["entries"]) for row in listed] == [
        ("configuration", "198.51.0.0/16", 1),
        ("file", None, 2),
        ("command", FAR[4], 1),
    ]
    assert (
        json.loads(daemon.admin("why", f"::ffff:{FAR[4]}", "--json").stdout)["verdict"] == "block"
    )
    for text in (
        daemon.admin("why", FAR[4]).stdout,
        daemon.on_terminal("ebph-admin", "why", FAR[4]),
    ):
        assert "is blocked" in text and f"{path}:2" in text and "firewall.block" in text
        assert "SBL1 \\x1b[2J" in text and "[bold]probing\\x1b[0m\\n" in text
    assert "Rule 1 may match: drop dport=9" in daemon.admin("why", PEER[4]).stdout
    assert "drop dport=9" in daemon.admin("rules").stdout
    assert daemon.event("command", command="block")["params"]["duration"] == "10m"

    assert "stays on the block list" in daemon.admin("unblock", FAR[4]).stderr
    again = daemon.admin("unblock", "203.0.113.5", check=False)
    assert again.returncode == 1 and f"line 3 of {path}" in again.stderr
    daemon.allow("198.51.100.128/25")
    assert daemon.why(FAR[4])["verdict"] == "allow"
    assert "allow list, which comes first" in daemon.block(FAR[4])["warnings"][0]


def test_an_expired_entry_is_gone_and_can_be_made_again(wall):
    wall.daemon.block("198.51.100.0/24", duration="50ms")
    time.sleep(0.06)
    assert wall.daemon.lists() == [] and wall.daemon.why(FAR[4])["verdict"] == "none"
    assert wall.reaches(FAR[4])
    wall.daemon.block("198.51.100.140-198.51.100.150")
    assert len(wall.daemon.lists()) == 4
    assert not wall.reaches(FAR[4])
    assert wall.daemon.unblock("198.51.100.140-198.51.100.150")["missing"] == []
    assert wall.reaches(FAR[4])


@pytest.mark.parametrize(
    "arguments",
    [
        ("block", FAR[4], "192.0.2.040"),
        ("block", FAR[4], "--for", "10"),
        ("block", FAR[4], "--for", "0s"),
        ("allow", "example.org"),
        ("why", "10.0.0.0/8"),
        ("reload", "--confirm-within", "forever"),
    ],
)
def test_bad_arguments_change_nothing(wall, arguments):
    assert wall.daemon.admin(*arguments, check=False).returncode == 2
    assert wall.daemon.lists() == []
