"""The settings of flood detection."""

import os

from ebph._times import SECOND
from ebph.config.kinds import SWITCH, Setting, count, duration, list_of, one_of
from ebph.kernel.loader.layout import const
from ebph.kernel.network.floods import SPREADINGS

_RATE = count(const.WINDOWS_A_SECOND, const.HIGHEST_FLOOD_LIMIT, may_be_never=True)
_TIME = duration(least=SECOND // 10, may_be_forever=False)
_LIMITS = {
    "syn": (5000, "SYNs"),
    "syn_ack": (2000, "SYN-ACKs"),
    "ack": (5000, "other TCP segments"),
    "udp": (10000, "UDP datagrams"),
    "amplification": (2000, "datagrams from the ports of services"),
    "ping": (2000, "echo requests"),
    "icmp": (2000, "other ICMP messages"),
    "fragment": (5000, "later fragments"),
    "other": (10000, "other packets"),
}


def _parse_cpu(text: str) -> int:
    cpus = min(os.cpu_count() or 1, const.MAX_SPREAD_CPUS)
    if not (text.isascii() and text.isdigit() and int(text[:9]) < cpus):
        raise ValueError(f"{text!r} is not a CPU's number, from 0 to {cpus - 1}")
    return int(text)


FLOOD_SETTINGS = {
    "flood.enabled": Setting(SWITCH, "false", "Detect and drop floods."),
    "flood.dry_run": Setting(SWITCH, "false", "Report floods, but drop nothing."),
    **{
        f"flood.{vector}_limit": Setting(
            _RATE, str(limit), f"Unasked {what} a second, for each victim."
        )
        for vector, (limit, what) in _LIMITS.items()
    },
    "flood.source_limit": Setting(
        _RATE, "1000", "Unasked packets a second from one source to one victim."
    ),
    "flood.gray_time_low": Setting(_TIME, "10s", "On the gray list, after a low-priority offence."),
    "flood.gray_time_high": Setting(_TIME, "1m", "After a high-priority one."),
    "flood.block_time": Setting(_TIME, "10m", "Blocked, after a second offence."),
    "flood.learning_time": Setting(
        duration(least=SECOND), "1d", "Until a victim's baseline applies. `forever` for never."
    ),
    "flood.spread_over": Setting(
        list_of(_parse_cpu, int),
        "[]",
        "CPUs to hand passing packets to, for a device with one queue.",
    ),
    "flood.spread_by": Setting(
        one_of(*SPREADINGS), "5_tuple", "`round_robin`, `2_tuple`, `4_tuple` or `5_tuple`."
    ),
}
