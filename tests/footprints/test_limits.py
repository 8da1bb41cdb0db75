"""One service cannot grow without end, nor take what the others need."""

import shutil

import pytest

from ebph.footprints.registry import MOST_SERVICES_A_USER
from ebph.kernel.loader.layout import const

pytestmark = pytest.mark.host_only


def test_a_million_random_names_make_a_few_entries(actor):
    actor.file("cache/keep")
    actor.start().serve().do("many", f"{actor.home}/cache/%x-%x.tmp", 1_000_000)
    assert len(actor.known("write")) <= 2
    assert actor.daemon.status()["lost_entries"] == 0


def test_a_flood_is_bounded_and_counted_and_hides_nothing(shop, new_actor):
    neighbour = new_actor(shop.daemon).start().serve().normalize()
    habits = shop.known("read")
    shop.daemon.tolerize(service=shop.name)
    shop.file("keys/keep")
    # A sensitive file is never generalised, so each of these asks for an entry of its own.
    for _ in range(3):
        shop.do("many", f"{shop.home}/keys/%x-%x.key", 20_000).news()
    row, status = shop.row(), shop.daemon.status()
    assert row["entries"] <= const.MAX_ENTRIES
    assert 0 < row["lost"] <= status["lost_accesses"]
    assert shop.known("read") == habits
    assert "Lost accesses" in shop.daemon.admin("status").stdout
    neighbour.alarm("run", "/usr/bin/id")
    assert neighbour.row()["lost"] == 0


def test_a_flood_of_ordinary_names_does_not_hide_the_services_own_misuse(shop):
    shop.file("spill/keep")
    shop.do("many", f"{shop.home}/spill/%x/name.x%d", 20_000)
    shop.alarm("read", shop.file(".ssh/id_rsa"))


def test_repeats_of_one_alarm_are_few(shop):
    for _ in range(300):
        shop.do("run", "/usr/bin/true")
    assert 1 <= sum(each["severity"] == "high" for each in shop.news()) <= 4


def test_one_user_cannot_take_every_place_for_a_service(own_daemon, new_actor):
    daemon = own_daemon().start()
    crowd = new_actor(daemon)
    for number in range(MOST_SERVICES_A_USER + 6):
        copy = crowd.home / f"bin/server{number}"
        crowd.start([shutil.copy(crowd.path, copy)], user=1234).do("listen", 9000 + number)
    assert len(daemon.services()) == MOST_SERVICES_A_USER
    assert daemon.status()["lost_services"] == 6
    new_actor(daemon).start().serve().normalize().alarm("raw")
