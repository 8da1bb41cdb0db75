"""Footprints across a stop, a crash and a damaged file."""

import json

import pytest


@pytest.fixture
def own_shop(own_daemon, new_actor):
    shop = new_actor(own_daemon().start())
    return shop.start().serve().do("read", shop.file("www/index.html")).normalize()


def test_a_footprint_outlives_a_stop_with_what_was_high_and_what_was_accepted(own_shop):
    shop = own_shop
    shop.daemon.accept(shop.alarm("run", "/usr/bin/true")["id"])
    shop.alarm("run", "/usr/bin/id")
    before = shop.footprint()
    shop.daemon.restart_cold()
    for field in ("status", "known", "never_learned", "alerts"):
        assert shop.footprint()[field] == before[field]
    assert "exec" not in {action for action, *_ in shop.verdicts("run", "/usr/bin/true")}
    shop.alarm("run", "/usr/bin/id")


def test_the_kernel_goes_on_watching_through_a_crash(own_shop):
    shop, key = own_shop, own_shop.file(".ssh/id_rsa")
    shop.daemon.crash()
    shop.do("read", shop.file("www/other.html")).do("read", key)
    shop.daemon.start()
    assert [(each["target"], each["severity"]) for each in shop.news()] == [(str(key), "high")]


@pytest.mark.host_only
def test_a_stop_after_a_crash_saves_what_was_learned(own_shop):
    known = own_shop.known("read")
    own_shop.daemon.crash()
    own_shop.daemon.restart_cold()
    assert (own_shop.row()["status"], own_shop.known("read")) == ("normal", known)


@pytest.mark.host_only
def test_a_damaged_file_is_set_aside_and_a_newer_one_is_left_alone(own_shop):
    daemon = own_shop.daemon
    daemon.stop()
    (saved,) = (daemon.paths.state / "footprints").iterdir()
    saved.write_text(newer := json.dumps(json.loads(saved.read_text()) | {"version": 2}))
    saved.with_name("0.json").write_text("{")
    daemon.start().stop()
    assert saved.read_text() == newer
    assert [each.read_text() for each in (daemon.paths.state / "damaged").iterdir()] == ["{"]
    log = daemon.paths.log.read_text()
    assert "from a newer ebpH" in log
    assert "0.json is damaged" in log
