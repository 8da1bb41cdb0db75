"""Incidents in the real daemon, from the alerts of a real service."""

import json
import shutil
import subprocess

import pytest

from ebph.client import RequestError
from tests.support.harness import SCRIPTS, UNUSED_CALLS, wait_for

A, B = UNUSED_CALLS[:2]


@pytest.fixture
def new_shop(new_actor):
    """Makes a service that has learned to read pages, and to run `true` through a shell."""

    def make(daemon, runs_a_shell=True):
        shop = new_actor(daemon).start().serve()
        shop.do("read", shop.file("www/index.html"))
        if runs_a_shell:
            shop.do("run", "/bin/sh", "-c", "/bin/true; cat www/index.html >/dev/null")
        return shop.normalize()

    return make


def of(shop, severity="high"):
    shop.daemon.services()  # It reads what the kernel has sent.
    rows = shop.daemon.incidents()
    return [row for row in rows if (row["subject"], row["severity"]) == (shop.name, severity)]


def inject(shop, command):
    """Runs the command for a new client, and returns the high incidents."""
    shop.accept().attempt("run", "/bin/sh", "-c", f"{{ {command}; }} >/dev/null")
    return of(shop)


def test_one_intrusion_is_one_incident_that_says_what_happened(ebph, new_shop):
    shop = new_shop(ebph)
    secret, sink = shop.file(".ssh/id_rsa"), shop.network.listen("127.0.0.1", 4444)
    shop.accept().do("run", "/bin/sh", "-c", f"id >/dev/null; cat {secret}; :")
    shop.do("connect", *sink.getsockname()).do("write", shop.file(".bashrc"))
    anomaly = ebph.event("anomaly", tid=shop.pid)
    (row,) = of(shop)
    alerts = ebph.events("new_access", service=shop.name, severity="high")
    assert {each["incident"] for each in (*alerts, anomaly)} == {row["id"]}
    assert (len(alerts), row["count"]) == (4, 1)
    (opened,) = ebph.events("incident", incident=row["id"], severity="high")
    assert opened["title"].startswith(f"{shop.name} ran /usr/bin/id")

    page = ebph.admin("explain", row["id"]).stdout
    start = "\n".join(page.splitlines()[:5])
    for told in ("ran /usr/bin/id", f"read {secret}", "connected to tcp 127.0.0.1:4444", ".bashrc"):
        assert told in start
    assert f"/bin/sh -c 'id >/dev/null; cat {secret}; :'" in start
    tree = page.partition("Processes\n")[2].partition("\n\n")[0].splitlines()
    depths = {line.split(None, 1)[1]: len(line) - len(line.lstrip()) for line in tree}
    assert (depths[shop.name], depths["id"], depths[f"cat {secret}"]) == (2, 6, 6)
    assert " after: " not in page
    assert " after: " in ebph.admin("explain", row["id"], "--pairs").stdout
    assert ebph.explain(opened["id"])["event"] == opened
    assert row["id"] in ebph.admin("explain", alerts[0]["id"]).stdout
    assert row["id"] in ebph.admin("incidents", "--severity", "high").stdout
    assert row["id"] in [
        each["id"] for each in json.loads(ebph.admin("incidents", "--json").stdout)
    ]
    assert "INCIDENTS" in ebph.cli("ebph-top").stdout.split("PROFILES")[0]


def test_repeats_are_counted_and_another_command_is_another_incident(ebph, new_shop):
    shop = new_shop(ebph)
    for number in range(6):  # More than have events of their own.
        (row,) = inject(shop, f"id; : {number}")
        shop.rest()
    assert row["count"] == 6
    assert len(ebph.events("new_access", service=shop.name, severity="high")) == 3
    later, _ = inject(shop, "id -u")
    assert ebph.events("new_access", incident=later["id"], target="/usr/bin/id")


def test_accepting_one_command_does_not_accept_another(ebph, new_shop):
    shop = new_shop(ebph, runs_a_shell=False)
    (row,) = inject(shop, "gzip -c www/index.html")
    shop.rest()
    said = ebph.admin("accept", row["id"]).stdout
    assert "now covers: exec /usr/bin/gzip" in said
    assert [each["accepted"] for each in inject(shop, "gzip -c www/index.html")] == [True]
    shop.rest()
    assert of(shop)[1:] == []
    assert "/usr/bin/id" in inject(shop, "id")[0]["title"]

    ebph.accept(row["id"], undo=True)
    assert "/usr/bin/gzip" not in shop.known("exec")
    with pytest.raises(RequestError, match="is not accepted"):
        ebph.accept(row["id"], undo=True)


def test_a_low_incident_is_raised_by_what_follows_in_its_request(ebph, new_shop):
    shop = new_shop(ebph)
    shop.accept().do("write", shop.file("cache/page.html"))
    (low,) = of(shop, "low")
    shop.do("raw")
    (high,) = of(shop)
    events = ebph.events("incident", incident=low["id"])
    assert high["id"] == low["id"]
    assert [(e["severity"], e["raised"]) for e in events] == [("low", False), ("high", True)]


def test_an_incident_outlives_a_restart_a_crash_and_the_logs(own_daemon, new_shop):
    ebph = own_daemon().start()
    shop = new_shop(ebph)
    (row,) = inject(shop, "id")
    shop.rest()
    before = ebph.explain(row["id"])
    ebph.stop()
    shutil.rmtree(ebph.paths.events.parent)
    ebph.start()
    assert ebph.explain(row["id"]) == before
    alert = next(each for each in before["alerts"] if each["type"] == "new_access")
    assert ebph.explain(alert["id"])["event"] == alert

    wait_for(shop.row)
    assert [each["count"] for each in inject(shop, "id")] == [2]
    assert not ebph.events("incident", severity="high")
    ebph.accept(row["id"])
    assert "/usr/bin/id" in shop.known("exec")
    ebph.crash()
    assert [each["accepted"] for each in ebph.start().incidents(severity="high")] == [True]


def test_a_damaged_file_is_set_aside_and_nosave_leaves_none(own_daemon, program):
    ebph = own_daemon()
    file = ebph.paths.state / "incidents.sqlite"
    ebph.start("--nosave").train(program, A)
    program.run(*UNUSED_CALLS[:30])
    assert wait_for(ebph.incidents)[0]["severity"] == "high"
    ebph.stop()
    assert not file.exists()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("not a database" * 100)
    assert ebph.start().incidents() == []
    assert "is damaged" in ebph.event("warning")["message"]


def test_the_response_is_part_of_the_incident(ebph, program):
    ebph.configure(response={"delay_factor": 0.001, "deny_exec_lfc": 5, "dry_run": True})
    ebph.train(program, A)
    program.run(*UNUSED_CALLS[:30], "exec", "/bin/true")
    refusal, anomaly = ebph.event("exec_refused", exe=program), ebph.event("anomaly", exe=program)
    assert refusal["incident"] == anomaly["incident"]
    responses = ebph.explain(anomaly["incident"])["incident"]["responses"]
    assert sorted(each.split()[1] for each in responses) == ["delay", "refuse"]


@pytest.mark.host_only
def test_the_notifier_sends_one_message_for_each_incident(ebph, new_shop, spawn):
    shop = new_shop(ebph)
    flags = ["--root", ebph.paths.root, "--command", "printf '%s|%s\\n'"]
    notifier = spawn(SCRIPTS / "ebph-notify", *flags, stderr=subprocess.STDOUT)
    assert b"following" in notifier.stdout.readline()
    for command in ("id; uname", "id; uname", "date"):
        inject(shop, command)
        shop.rest()
    last, first = of(shop)
    lines = [notifier.stdout.readline().decode() for _ in range(2)]
    for row, line, program in zip((first, last), lines, ("id", "date"), strict=True):
        assert line.startswith(
            f"ebpH: incident {row['id']} (high)|{shop.name} ran /usr/bin/{program}"
        )


def test_hostile_text_stays_text(ebph, new_shop):
    shop = new_shop(ebph)
    shop.accept().attempt("run", "/usr/bin/id", "\x1b[2J\r\udcff")
    (row,) = of(shop)
    page = ebph.admin("explain", row["id"]).stdout
    assert "\\x1b[2J\\r\\xff" in page and "\x1b" not in page
    for id in ("'; --", "\udcff", ""):
        assert ebph.admin("explain", id, check=False).returncode == 2
    with pytest.raises(RequestError, match="low or high"):
        ebph.incidents(severity="grave")
