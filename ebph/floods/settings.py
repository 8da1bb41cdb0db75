"""The settings of flood detection."""

import os
from typing import Annotated, ClassVar, Literal

from ebph._times import DAY, MINUTE, SECOND
from ebph.config.kinds import about, count, duration, list_of
from ebph.config.schema import Section
from ebph.kernel.loader.layout import const

_Rate = Annotated[int, count(const.WINDOWS_A_SECOND, const.HIGHEST_FLOOD_LIMIT, may_be_never=True)]
_Time = Annotated[int, duration(least=SECOND // 10, may_be_forever=False)]


def _unasked(packets: str) -> object:
    return about(f"Unasked {packets} a second, for each victim.")


def _parse_cpu(text: str) -> int:
    cpus = min(os.cpu_count() or 1, const.MAX_SPREAD_CPUS)
    if not (text.isascii() and text.isdigit() and int(text[:9]) < cpus):
        raise ValueError(f"{text!r} is not a CPU's number, from 0 to {cpus - 1}")
    return int(text)


class FloodSettings(Section, frozen=True):
    """The `flood` section of the settings: limits, times, and spreading over CPUs."""

    prefix: ClassVar[str] = "flood."
    enabled: Annotated[bool, about("Detect and drop floods.")] = False
    dry_run: Annotated[bool, about("Report floods, but drop nothing.")] = False
    answer_syns: Annotated[
        bool, about("In a SYN flood, answer each SYN, so that new clients need not wait a second.")
    ] = True
    syn_limit: Annotated[_Rate, _unasked("SYNs")] = 5000
    syn_ack_limit: Annotated[_Rate, _unasked("SYN-ACKs")] = 2000
    ack_limit: Annotated[_Rate, _unasked("other TCP segments")] = 5000
    udp_limit: Annotated[_Rate, _unasked("UDP datagrams")] = 10000
    amplification_limit: Annotated[_Rate, _unasked("datagrams from the ports of services")] = 2000
    ping_limit: Annotated[_Rate, _unasked("echo requests")] = 2000
    icmp_limit: Annotated[_Rate, _unasked("other ICMP messages")] = 2000
    fragment_limit: Annotated[_Rate, _unasked("later fragments")] = 5000
    other_limit: Annotated[_Rate, _unasked("other packets")] = 10000
    source_limit: Annotated[
        _Rate, about("Unasked packets a second from one source to one victim.")
    ] = 1000
    gray_time_low: Annotated[_Time, about("On the gray list, after a low-priority offence.")] = (
        10 * SECOND
    )
    gray_time_high: Annotated[_Time, about("After a high-priority one.")] = MINUTE
    block_time: Annotated[_Time, about("Blocked, after a second offence.")] = 10 * MINUTE
    learning_time: Annotated[
        int,
        duration(least=SECOND),
        about("Until a victim's baseline applies. `forever` for never."),
    ] = DAY
    spread_over: Annotated[
        tuple[int, ...],
        list_of(_parse_cpu, int),
        about("CPUs to hand passing packets to, for a device with one queue."),
    ] = ()
    spread_by: Annotated[
        Literal["round_robin", "2_tuple", "4_tuple", "5_tuple"],
        about("`round_robin`, `2_tuple`, `4_tuple` or `5_tuple`."),
    ] = "5_tuple"
