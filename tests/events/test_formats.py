"""Events for a SIEM. Every daemon's events are also checked against both schemas as it ends."""

import hashlib
import json
import os
import shutil
import socket
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import ValidationError

from ebph.events import ecs, ocsf
from ebph.events.facts import EventFacts
from ebph.events.forwarding import for_syslog
from ebph.events.techniques import TECHNIQUES, technique_of
from tests.support import siem
from tests.support.harness import PATIENCE, inside
from tests.support.surface import RELEASES

pytestmark = pytest.mark.host_only
CHECKS = {"ecs": siem.check_ecs, "ocsf": siem.check_ocsf}
ALERT = {"id": "a1", "time": "2026-03-01T14:02:14.500Z", "type": "new_access", "severity": "high"}


@pytest.fixture(autouse=True)
def _schemas():
    if not siem.ECS_PACKAGE.exists():
        pytest.skip("needs the ECS package; run scripts/test.sh")


@pytest.fixture
def shop(ebph, new_actor):
    return new_actor(ebph).start().serve().normalize()


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def test_every_event_names_its_host(ebph):
    machine = Path("/etc/machine-id").read_text().strip()
    assert {(e["host"], e["machine_id"]) for e in ebph.events()} == {
        (socket.gethostname(), machine)
    }
    ebph.configure(fleet={"name": "web-1"})
    assert ebph.events()[-1]["host"] == "web-1"


def test_an_alert_has_its_programs_digest_and_a_technique(shop):
    alert = shop.alarm("read", shop.file(".ssh/id_rsa"))
    assert (alert["sha256"], alert["technique"]) == (digest(shop.path), "T1552.004")
    alert = shop.alarm("run", "/usr/bin/id")
    assert (alert["sha256"], alert["technique"]) == (digest(alert["exe"]), "T1033")
    assert shop.alarm("write", shop.home / ".ssh/authorized_keys")["technique"] == "T1098.004"
    assert shop.alarm("ptrace")["technique"] == "T1055.008"
    shop.attempt("memfd", "/usr/bin/true")
    assert "T1620" in [each["technique"] for each in shop.news()]
    # The file that runs counts, and not what has since taken its place.
    wanted = digest(shop.path)
    shop.path.unlink()
    shop.path.write_text("another")
    shop.do("read", "/etc/shadow")
    assert (
        shop.daemon.event("new_access", service=shop.name, target="/etc/shadow")["sha256"] == wanted
    )


def test_a_large_program_in_a_container_has_its_digest(ebph, new_actor, cgroup):
    actor = new_actor(ebph)
    os.truncate(actor.path, 150 << 20)
    shutil.copy(actor.path, helper := actor.home / "helper")
    os.truncate(helper, 2 << 20)
    actor.file("etc/shadow")
    wrapper = ["unshare", "--pid", "--fork", "--kill-child", "--mount", f"--root={actor.home}"]
    actor.start(command=[*wrapper, "/bin/shop"], **inside(cgroup / "box")).do("chdir", "/")
    actor.name, actor.pid = (
        "box",
        int(Path(f"/proc/{actor.pid}/task/{actor.pid}/children").read_text()),
    )
    actor.serve().normalize().rest()
    assert actor.alarm("read", "/etc/shadow")["sha256"] == digest(actor.path)
    with ebph.paused():
        actor.do("fork").do("become", "/helper").do("exit")
    assert ebph.event("new_access", target="/helper")["sha256"] == digest(helper)
    actor.process.finish()


@pytest.mark.parametrize("format", CHECKS)
def test_forwarding_and_logs_follow_the_format_and_the_severity(ebph, shop, format):
    path = ebph.paths.root / "dev/log"
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind(str(path))
        receiver.settimeout(PATIENCE)
        ebph.configure(log={"forward": "syslog", "format": format, "forward_severity": "high"})
        assert shop.verdicts("write", shop.file("log/new.log"))[0][2] == "low"
        alert = shop.alarm("read", key := shop.file(".ssh/id_rsa"))
        document = json.loads(receiver.recv(65536).partition(b"@cee:")[2])
    CHECKS[format](document)
    if format == "ecs":
        fields = dict(siem.flattened(document))
        assert (fields["event.id"], fields["event.kind"]) == (alert["id"], "alert")
        assert (fields["file.path"], fields["host.name"]) == (str(key), alert["host"])
        assert fields["process.hash.sha256"] == alert["sha256"]
        assert fields["threat.technique.subtechnique.id"] == ["T1552.004"]
    else:
        (evidence,) = document["evidences"]
        assert (document["finding_info"]["uid"], document["severity"]) == (alert["id"], "High")
        assert (evidence["file"]["path"], document["device"]["uid"]) == (
            str(key),
            alert["machine_id"],
        )
        assert evidence["process"]["file"]["hashes"][0]["value"] == alert["sha256"]
        assert document["finding_info"]["attacks"][0]["sub_technique"]["uid"] == "T1552.004"

    def shown(*flags):
        return list(map(json.loads, ebph.admin("logs", *flags).stdout.splitlines()))

    assert document in shown("--json")
    assert alert in shown("--format", "ebph")
    assert alert in ebph.events()


def test_logs_take_the_format_from_the_file_with_no_daemon(own_daemon):
    daemon = own_daemon()
    daemon.write_config(log={"format": "ocsf"})
    daemon.paths.events.parent.mkdir(parents=True)
    shutil.copy(min(RELEASES.iterdir()) / "events.jsonl", daemon.paths.events)
    lines = daemon.admin("logs", "--json").stdout.splitlines()
    assert len(lines) == len(daemon.events())
    for line in lines:
        siem.check_ocsf(json.loads(line))


def test_the_checks_notice_a_wrong_document():
    with pytest.raises(ValidationError):
        siem.check_ocsf(ocsf.convert(ALERT) | {"hostname": "x"})
    with pytest.raises(AssertionError):
        siem.check_ecs(ecs.convert(ALERT) | {"process": {"pid": "7"}})


def test_only_a_certain_client_is_the_source():
    peer = {"address": "192.0.2.1", "port": 5, "local_port": 80, "certain": False, "doubt": "x"}
    assert "source" not in ecs.convert(ALERT | {"peer": peer})
    certain = ALERT | {
        "peer": peer | {"certain": True},
        "action": "connect",
        "target": "tcp [::1]:9",
    }
    document = ecs.convert(certain)
    assert (document["source"], document["destination"]) == (
        {"ip": "192.0.2.1", "port": 5},
        {"ip": "::1", "port": 9},
    )


_VALUES = (
    st.none()
    | st.booleans()
    | st.integers(0, 65535)
    | st.text(max_size=20)
    | st.lists(st.text(max_size=3), max_size=2)
)


@given(st.dictionaries(st.sampled_from(EventFacts.__struct_fields__[4:]), _VALUES, max_size=5))
def test_an_edited_event_still_converts(fields):
    siem.check_ecs(ecs.convert(ALERT | fields))
    assert ocsf.convert(ALERT | fields)["time"] == 1772373734500


@pytest.mark.parametrize("format", ["ebph", *CHECKS])
def test_no_path_makes_a_line_too_long_for_syslog(format):
    path = "/" + "\U0001f600" * 4000
    event = (
        ALERT
        | dict.fromkeys(("message", "why", "target", "given", "exe"), path)
        | {"action": "read"}
    )
    line = for_syslog(event, "WARNING", format)
    assert len(line) < 8192
    assert "a1" in str(json.loads(line.partition(b"@cee:")[2]))


@pytest.mark.parametrize(
    ("action", "danger", "target", "technique"),
    [
        ("read", "secret", "/etc/shadow", "T1003.008"),
        ("read", "secret", "/srv/shop/.env", "T1552.001"),
        ("read", "secret", "/srv/shop/config/listed-by-the-user", None),
        ("write", "persistence", "/etc/cron.d/job", "T1053.003"),
        ("write", "code", "/srv/www/x.php", "T1505.003"),
        ("exec", "program", "/bin/busybox/sh", "T1059.004"),
        ("exec", "program", "/usr/bin/python3.11", "T1059.006"),
        ("exec", "program", "/usr/bin/convert", None),
        ("connect", "port", "tcp 192.0.2.1:4444", None),
    ],
)
def test_a_technique_is_named_only_where_it_is_plain(action, danger, target, technique):
    alert = ALERT | {"action": action, "danger": danger, "target": target}
    assert technique_of(alert) == technique
    assert technique is None or technique in TECHNIQUES
    assert technique_of(alert | {"severity": "low"}) is None
