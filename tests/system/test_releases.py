"""Whatever a release offered still works, and whatever it stored still opens."""

import contextlib
import json
import re
import shutil
import socket
import struct
import subprocess
import time
from datetime import datetime

import pytest

from ebph._paths import socket_address
from ebph.client import ReportReader
from tests.support import surface
from tests.support.harness import Daemon, Program, wait_for
from tests.support.jails import append, fail
from tests.support.network import Site
from tests.support.surface import FOLDER, RELEASES, Tour, differences, stored_answers

pytestmark = [
    pytest.mark.host_only,
    pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda path: path.name),
]


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def offered(tmp_path_factory, workshop, build):
    """The surface of this build."""
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", FOLDER], check=True)
    program, other = (Program(build("caller"), FOLDER / name, []) for name in ("program", "other"))
    try:
        with contextlib.closing(Site(Daemon(tmp_path_factory.mktemp("root"), workshop))) as site:
            tour = Tour(site, program).start()
            tour.use_profiles()
            tour.use_other_profile(other)
            tour.use_network()
            tour.use_the_rest()
            tour.finish()
            return tour.surface()
    finally:
        subprocess.run(["umount", "--lazy", FOLDER], check=True)


@pytest.mark.parametrize("part", ["library", "api", "metrics"])
def test_no_symbol_field_or_metric_is_gone(release, offered, part):
    assert set(recorded(release, "surface")[part]) - set(offered[part]) == set()


@pytest.mark.parametrize("part", ["defaults", "settings"])
def test_every_setting_reads_as_it_did(release, offered, part):
    assert list(differences(recorded(release, "surface")[part], offered[part])) == []


def test_every_command_takes_what_it_took(release, offered):
    released, commands = recorded(release, "surface")["commands"], offered["commands"]
    for name, old in released.items():
        # A flag may come to take several values, if there is no operand for it to swallow.
        command = name.rpartition(" ")[0]
        has_operand = any(re.fullmatch(rf"{command} [A-Z]\S*", each) for each in commands)
        may_widen = old["nargs"] is None and not has_operand
        assert commands[name]["nargs"] in (old["nargs"], *["+"] * may_widen), name
        assert commands[name]["required"] <= old["required"], name
        assert set(commands[name]["choices"]) >= set(old["choices"]), name
    known = {name.rpartition(" ")[0] for name in released}
    added = (name for name in commands.keys() - released if name.rpartition(" ")[0] in known)
    assert [name for name in added if commands[name]["required"]] == []


def test_the_client_takes_what_it_took(release, offered):
    for name, old in recorded(release, "surface")["client"].items():
        new = offered["client"][name]
        assert [each for each in new if each in old] == old, name
        if "." in name:
            assert all("=" in each for each in new if each not in old), name


def declared_fields(schema, definition):
    """Returns the fields that a part of an event schema declares, and those that it requires."""
    declared, required = set(definition.get("properties", ())), set(definition.get("required", ()))
    inherited = [schema["$defs"][definition["$ref"].split("/")[-1]]] if "$ref" in definition else []
    for part in (*inherited, *definition.get("allOf", ())):
        more = declared_fields(schema, part)
        declared, required = declared | more[0], required | more[1]
    return declared, required


def test_every_event_keeps_its_fields(release, offered):
    schemas = recorded(release, "surface")["schema"], offered["schema"]
    old, new = (
        {
            case["if"]["properties"]["type"]["const"]: declared_fields(schema, case["then"])
            for case in schema["allOf"]
        }
        for schema in schemas
    )
    assert schemas[1]["required"] == schemas[0]["required"]
    for type, (declared, required) in old.items():
        assert new[type][0] >= declared, type
        assert new[type][1] >= required, type


@pytest.fixture
def inheritor(release, site, mount):
    """A site whose daemon has not started, with the files that the release left."""
    mount(FOLDER, "-t", "tmpfs", "tmpfs")
    surface.write_named_files()
    paths = site.daemon.paths
    shutil.copytree(release / "state", paths.state)
    paths.events.parent.mkdir(parents=True)
    shutil.copy(release / "events.jsonl", paths.events)
    shutil.copy(release / "ebph.yaml", paths.config)
    return site


def test_profiles_lists_bans_baselines_and_events_open_whole(release, inheritor):
    # The failure that the release counted must stay in the jail's window, however old the sample.
    config = inheritor.daemon.paths.config
    config.write_text(config.read_text().replace("findtime: 1h", "findtime: 10000d"))
    answers, daemon = recorded(release, "answers"), inheritor.ebphd("start").daemon
    now = stored_answers(daemon, answers["inspect"]["key"], answers["explain"]["event"]["id"])
    assert list(differences(answers, now)) == []
    written = list(map(json.loads, (release / "events.jsonl").read_text().splitlines()))
    shown = list(map(json.loads, daemon.admin("logs", "--json").stdout.splitlines()))
    assert shown[: len(written)] == written
    # The release counted one failure of this address, and a second one bans it.
    append(FOLDER / "auth.log", fail("192.0.2.12"))
    assert daemon.event("ban", address="192.0.2.12")["failures"] == 2


def test_settings_that_were_never_confirmed_stay_rolled_back(release, inheritor):
    shutil.copy(release / "unconfirmed.json", inheritor.daemon.paths.state)
    daemon = inheritor.ebphd("start").daemon
    assert daemon.status()["rolled_back"]
    assert (daemon.get("log.keep"), daemon.get("firewall.rules")) == (7, [{"action": "pass"}])


def stamped_now(release, datagram):
    """Each report bears its time, and the daemon drops an old one."""
    then = int(datetime.fromisoformat(recorded(release, "bpfbench")["started"]).timestamp())
    for second in range(then, then + 60):
        datagram = datagram.replace(struct.pack("<I", second), struct.pack("<I", int(time.time())))
    return datagram


def test_reports_on_the_wire_are_understood(release, inheritor):
    daemon = inheritor.ebphd("start").daemon
    with (
        ReportReader(daemon.paths.root) as reader,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as writer,
        socket_address(daemon.paths.report_socket) as address,
    ):
        wait_for(lambda: reader.read(0) or daemon.status()["reports"]["readers"])
        writer.connect(address)
        for datagram in recorded(release, "wire"):
            writer.send(stamped_now(release, bytes.fromhex(datagram)))
        first, second = reader.read(10), reader.read(10)
    assert (str(first.address), second.line) == ("192.0.2.40", b"denied 192.0.2.41 again")
    assert daemon.event("ban", address="192.0.2.40")["jail"] == "app"


def test_a_saved_benchmark_can_be_compared(release, own_daemon):
    path = release / "bpfbench.json"
    rows = json.loads(own_daemon().cli("bpfbench", "--json", "--compare", path, path).stdout)
    counts = {row["call"]: row["count"] for row in recorded(release, "bpfbench")["calls"]}
    assert {row["call"]: row["base_count"] for row in rows} == counts
