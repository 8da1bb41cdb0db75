"""The commands that show and change a service."""

import json

import pytest

from ebph.client import RequestError
from tests.support.harness import wait_for

pytestmark = pytest.mark.host_only


def test_accept_takes_one_target_and_can_be_undone(shop):
    daemon, key, other = shop.daemon, shop.file(".ssh/id_rsa"), shop.file(".ssh/id_ed25519")
    event = shop.alarm("read", key)
    assert f"accept {event['id']}" in daemon.admin("explain", event["id"]).stdout
    assert str(key) in daemon.admin("accept", event["id"]).stdout
    assert shop.verdicts("read", key) == []
    assert "has been accepted" in daemon.admin("explain", event["id"]).stdout
    shop.alarm("read", other)

    daemon.admin("accept", "--undo", event["id"])
    shop.alarm("read", key)
    assert (
        "nothing of the event" in daemon.admin("accept", "--undo", event["id"], check=False).stderr
    )


def test_the_page_and_the_list_say_what_is_known(shop):
    event = shop.alarm("run", "/usr/bin/id")
    page = shop.daemon.admin("footprint", "--pid", shop.pid).stdout
    for line in (f"{shop.home}/app/*.php", f"{shop.home}/log/*.log", "tcp 127.0.0.1:5432"):
        assert f"\n  {line}\n" in page
    assert "unless you accept it\n  exec /usr/bin/id\n" in page
    assert event["id"] in page
    (row,) = (
        line for line in shop.daemon.cli("ebph-ps", "-s").stdout.splitlines() if shop.name in line
    )
    assert row.split()[:2] == ["normal", "100%"]
    assert shop.row() in json.loads(shop.daemon.cli("ebph-ps", "-s", "--json").stdout)
    assert event["id"] in shop.daemon.admin("logs", "--type", "new_access").stdout


def test_the_status_counts_services(shop):
    normal = sum(row["status"] == "normal" for row in shop.daemon.services())
    assert shop.daemon.status()["services_by_status"]["normal"] == normal
    assert f"{normal} normal" in shop.daemon.admin("status").stdout


def test_a_command_takes_a_service_with_all_its_programs(actor, new_program):
    daemon, helper = actor.daemon, new_program()
    actor.start().serve().do("run", helper)

    def statuses():
        programs = (daemon.profile(each)["status"] for each in (actor.path, helper))
        return {actor.row()["status"], *programs}

    assert f"{actor.name}: normal" in daemon.admin("normalize", "--service", actor.name).stdout
    assert statuses() == {"normal"}
    daemon.admin("tolerize", "--service", actor.name)
    assert statuses() == {"training"}
    assert str(helper) in actor.known("exec")
    daemon.admin("reset", "--service", actor.name)
    assert actor.footprint()["known"] == []
    assert daemon.profile(helper)["train_count"] == 0


def test_what_a_reset_forgot_is_new_again(shop):
    page = shop.home / "www/index.html"
    shop.do("read", page).daemon.reset(service=shop.name)
    assert shop.normalize().verdicts("read", page) == [("read", str(page), "high")]


def test_another_host_is_protected_at_once_by_an_export(shop, own_daemon, tmp_path):
    exported = tmp_path / "shop.json"
    exported.write_text(shop.daemon.admin("export", "--service", shop.name).stdout)
    known = shop.known("read")
    shop.process.finish()
    shop.daemon = own_daemon().start()
    assert "Imported" in shop.daemon.admin("import", exported).stdout
    shop._seen = 0
    assert shop.start().serve().row()["status"] == "normal"
    assert shop.known("read") == known
    assert shop.daemon.profile(shop.path)["status"] == "normal"
    assert shop.verdicts("read", shop.home / "www/index.html") == []
    shop.alarm("run", "/usr/bin/id")


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"version": 2}, "from a newer ebpH"),
        ({"entries": [{"action": "read", "target": "nowhere"}]}, "'nowhere' is no target for read"),
        ({"programs": [{}]}, "cannot import this profile"),
    ],
)
def test_a_bad_import_changes_nothing(shop, change, complaint):
    before = shop.footprint()["known"]
    with pytest.raises(RequestError, match=complaint):
        shop.daemon.call(
            "import", profile=shop.daemon.export_profile(service=shop.name) | change, replace=True
        )
    assert shop.footprint()["known"] == before


def test_an_unknown_service_is_an_error_that_says_where_to_look(ebph):
    done = ebph.admin("footprint", "--service", "nothing", check=False)
    assert done.returncode
    assert "no service is known as nothing; see ebph-ps -s" in done.stderr


@pytest.mark.parametrize("how", ["off", "footprints.enabled", "profiles.enabled"])
def test_nothing_is_seen_while_they_are_off_and_nothing_is_lost(shop, how):
    daemon, key = shop.daemon, shop.file(".ssh/id_rsa")
    daemon.off() if how == "off" else daemon.set(how, False)
    assert daemon.status()["footprint_hooks"] is None
    shop.do("read", key)
    daemon.on() if how == "off" else daemon.set(how, True)
    assert shop.news() == []
    assert wait_for(shop.row, "adoption")["status"] == "normal"
    shop.alarm("read", key)
