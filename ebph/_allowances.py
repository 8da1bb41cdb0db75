"""Token buckets by key, for what must not come faster than a set rate."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

_MOST_REMEMBERED = 8192


@dataclass
class Allowance:
    """A token bucket, and how often it has refused since its user last cleared that count."""

    at_once: int
    interval: float
    due: float = field(default_factory=time.monotonic)
    refused: int = 0

    def take(self, cost: int = 1) -> bool:
        now = time.monotonic()
        if self.due > now + (self.at_once - 1) * self.interval:
            self.refused += 1
            return False
        self.due = max(self.due, now) + cost * self.interval
        return True


class Allowances:
    """Allows each key so many at once, and then one in each interval of seconds."""

    def __init__(self, at_once: int, interval: float) -> None:
        self._rate = at_once, interval
        self._by_key: OrderedDict[Hashable, Allowance] = OrderedDict()

    def __getitem__(self, key: Hashable) -> Allowance:
        allowance = self._by_key.setdefault(key, Allowance(*self._rate))
        self._by_key.move_to_end(key)
        if len(self._by_key) > _MOST_REMEMBERED:
            self._by_key.popitem(last=False)
        return allowance
