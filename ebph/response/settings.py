"""The settings of response."""

import re
from typing import Annotated

from ebph._times import MINUTE
from ebph.config.kinds import BAN_TIME, NEVER, about, count, duration, scalar
from ebph.config.schema import Section
from ebph.kernel.loader.layout import const
from ebph.profiles.program_rules import Programs
from ebph.profiles.settings import AccessResponse


def _parse_factor(text: str) -> int | float:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,4})?", text):
        raise ValueError(f"{text!r} is not a number such as 0, 0.5 or 2")
    return float(text) if "." in text else int(text)


class ResponseSettings(AccessResponse, frozen=True):
    """The `response` section of the settings: refusals, delays, and bans of peers."""

    delay_factor: Annotated[
        float,
        scalar(_parse_factor),
        about("Each call is delayed by this times 2^LFC times 10 ms. 0 only reports."),
    ] = 0
    max_delay: Annotated[
        int, duration(may_be_forever=False), about("The longest delay of one call.")
    ] = MINUTE
    max_hold: Annotated[int, duration(), about("The most delay in one burst.")] = 10 * MINUTE
    deny_exec_lfc: Annotated[
        int, count(1, const.FRAME, may_be_never=True), about("Refuse exec at this LFC or above.")
    ] = NEVER
    ban_peer: Annotated[int, BAN_TIME, about("How long to ban the peer behind a high alert.")] = 0
    max_peer_bans: Annotated[
        int, about("How many peers of one program may be banned at a time.", ge=1, le=10_000)
    ] = 5
    dry_run: Annotated[bool, about("Report delays, refusals and bans, but make none.")] = False

    def describe(self) -> str:
        refuses = self.on_high == "refuse" or self.deny_exec_lfc != NEVER
        if not (refuses or self.delay_factor or self.ban_peer):
            return "off"
        return "dry_run" if self.dry_run else "on"


class ResponseConfig(Section, frozen=True):
    """All the settings that decide who is held."""

    response: ResponseSettings = ResponseSettings()
    programs: Programs = ()
