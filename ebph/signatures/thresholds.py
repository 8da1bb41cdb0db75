"""A rule's `threshold` or `detection_filter`, and the workers' counts for it.

bpf/signatures/thresholds.c counts in the same way for the rules that run in the kernel.
"""

import re
from typing import Literal, NamedTuple

from ebph._times import SECOND
from ebph.kernel.loader.layout import const
from ebph.signatures.packets import read_packet

_TYPES = {"limit": const.TYPE_LIMIT, "threshold": const.TYPE_THRESHOLD, "both": const.TYPE_BOTH}
_BOTH = const.TRACK_SOURCE + const.TRACK_DESTINATION
_TRACKS = {
    "by_src": const.TRACK_SOURCE, "by_dst": const.TRACK_DESTINATION, "by_both": _BOTH,
    "by_flow": _BOTH + const.TRACK_PORTS, "by_rule": 0,
}  # fmt: skip
_MOST_TRACKED = const.TRACKED_BUCKETS * const.BUCKET_WAYS


class Threshold(NamedTuple):
    """The words of a threshold, as the chain's table has them."""

    type: int
    track: int
    matches: int
    period: int  # in nanoseconds

    def judge(self, matches: int) -> Literal["ignored", "quiet", "loud"]:
        """Says what the nth match of a period does. A quiet one acts, but gives no alert."""
        if self.type == const.TYPE_LIMIT:
            return "loud" if matches <= self.matches else "quiet"
        if self.type == const.TYPE_THRESHOLD:
            return "ignored" if matches % self.matches else "loud"
        if self.type == const.TYPE_BOTH and matches >= self.matches:
            return "loud" if matches == self.matches else "quiet"
        return "loud" if matches > self.matches else "ignored"


def parse_threshold(text: str, has_type: bool) -> Threshold:
    """Parses the value of `threshold`, or without `has_type` that of `detection_filter`."""
    parts = [part.lower().split() for part in text.split(",")]
    given = {words[0]: words[1] for words in parts if len(words) == 2}
    names = ["type"] * has_type + ["track", "count", "seconds"]
    for name, choices in (("type", _TYPES), ("track", _TRACKS)):
        if name in given and given[name] not in choices:
            raise ValueError(f"its {name} {given[name][:30]!r} is none of {', '.join(choices)}")
    if len(parts) != len(names) or given.keys() != set(names):
        raise ValueError(f"it needs each of {', '.join(names)} once, with commas between them")
    if not all(re.fullmatch(r"0*[1-9][0-9]{0,8}", given[name]) for name in names[-2:]):
        raise ValueError("its count and its seconds must be numbers from 1 to 999999999")
    type = _TYPES[given["type"]] if has_type else const.TYPE_DETECTION_FILTER
    return Threshold(
        type, _TRACKS[given["track"]], int(given["count"]), int(given["seconds"]) * SECOND
    )


class Tracker:
    """Counts the matches in each period, for all of one worker's rules."""

    def __init__(self) -> None:
        self.lost = 0
        self._periods: dict[object, tuple[int, int]] = {}  # the end, and the matches so far

    def count(self, job: int, threshold: Threshold, headers: bytes, now: int) -> int:
        packet = read_packet(headers)
        fields = {
            const.TRACK_SOURCE: packet.src,
            const.TRACK_DESTINATION: packet.dst,
            const.TRACK_PORTS: (packet.proto, packet.sport, packet.dport),
        }
        key = (job, *(value for bit, value in fields.items() if threshold.track & bit))
        end, matches = self._periods.get(key, (0, 0))
        if now >= end:
            end, matches = now + threshold.period, 0
            self._make_room(now)
        self._periods[key] = end, matches + 1
        return matches + 1

    def _make_room(self, now: int) -> None:
        """Keeps the half with the most matches, so that forged sources push no offender out."""
        if len(self._periods) >= _MOST_TRACKED:
            running = [item for item in self._periods.items() if item[1][0] > now]
            running.sort(key=lambda item: item[1][1], reverse=True)
            self._periods = dict(running[: _MOST_TRACKED // 2])
            self.lost += len(running) - len(self._periods)
