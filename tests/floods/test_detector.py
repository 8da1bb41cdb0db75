"""The places of forwarded victims, in the real filter."""

import ipaddress

import pytest

from ebph._times import SECOND
from ebph.firewall.ruleset import Ruleset
from ebph.floods.baselines import BaselineFile
from ebph.floods.detector import FloodDetector
from ebph.floods.settings import FloodSettings
from ebph.floods.stage import FloodStage
from tests.floods.test_detection import ON, to_inner_host


@pytest.mark.host_only
def test_quiet_victims_give_way_and_those_with_no_place_are_counted(replay, tmp_path):
    wall, limits = replay(flood=ON), FloodStage.of(FloodSettings(enabled=True)).limits
    maps = wall._maps.floods
    detector = FloodDetector(maps, BaselineFile(tmp_path / "baselines.json", pytest.fail))

    def send(hosts):
        for host in hosts:
            wall.seconds += 1
            for source in range(20):
                wall(to_inner_host(host, f"240.0.0.{source}"))
        detector.look(Ruleset(), limits, SECOND // 10**6)

    def placed():
        return {
            ipaddress.IPv6Address(each).ipv4_mapped.packed[3] for each in maps.victims().values()
        }

    send(range(200))
    assert (placed(), maps.lost_victims()) == (set(range(192)), 8)
    send(range(128))
    assert placed() == set(range(128))
    send([199])
    assert 199 in placed()
    maps.place_victims(range(1, 193))
    assert sorted(maps.victims().values()) == list(range(1, 193))
