"""The jails' stage of the filter, which looks a packet's source up among their bans."""

from dataclasses import dataclass, field
from typing import Self

from ebph.firewall.stages import Build, Stage
from ebph.jails.loading import JailPlan
from ebph.kernel.loader.layout import const
from ebph.kernel.network.bans import BanMaps, JailScope, jail_table


@dataclass(frozen=True)
class JailStage(Stage):
    """Which packets each jail's bans apply to. A jail in a dry run has no part in it."""

    scopes: tuple[JailScope, ...]
    maps: BanMaps = field(compare=False)

    @classmethod
    def of(cls, plan: JailPlan, maps: BanMaps | None) -> Self | None:
        enforced = (jail for jail in plan.jails if not jail.dry_run)
        scopes = tuple(JailScope(j.name, j.ipv6_prefix, j.protocols, j.ports) for j in enforced)
        return cls(scopes, maps) if scopes and maps else None

    def compile(self, build: Build) -> None:
        image = build.image
        image.ban_maps |= self.maps.descriptors
        image.parameters[const.JAIL_TABLE] = len(image.words)
        image.parameters[const.JAIL_COUNT] = len(self.scopes)
        image.words += jail_table(self.scopes)
