"""The fleet's stage of the filter, which looks a packet's source up among other hosts' bans."""

from dataclasses import dataclass

from ebph.firewall.stages import Build, Stage
from ebph.kernel.loader.layout import const
from ebph.kernel.network.bans import FleetMaps


@dataclass(frozen=True)
class FleetStage(Stage):
    """The maps say which ports each ban is for, so a new ban never needs a new filter."""

    maps: FleetMaps

    def compile(self, build: Build) -> None:
        build.image.ban_maps |= self.maps.descriptors
        build.image.parameters[const.HAS_FLEET] = 1
