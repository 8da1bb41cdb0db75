"""The misuses among 20 busy clients, right after a spike: what got through, and who suffered."""

import contextlib
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from benchmarks.range.crowd import Crowd, Visit, busy
from benchmarks.range.effects import Effects
from benchmarks.range.misuses import Misuse, misuses
from benchmarks.range.observer import Observer
from benchmarks.range.ordinary import Life
from benchmarks.range.site import HTTP_PORT, PAGES, Site

_CLIENTS = [f"127.0.1.{number}" for number in range(1, 21)]
_POLL = 0.02


@dataclass
class Defence:
    """`effects` has, for each action, the misuses of it that had their effect."""

    methods: dict[str, str]
    tried: dict[str, int] = field(default_factory=dict)
    effects: dict[str, list[str]] = field(default_factory=dict)
    requests: int = 0
    failed: list[str] = field(default_factory=list)
    p99_between: float = 0
    p99_during: float = 0


def _commit(misuse: Misuse, effects: Effects, seconds: float) -> tuple[bool, float, float]:
    """Returns whether it had its effect, and from when until when it was under way."""
    effects.prepare()
    began, was_called = time.monotonic(), False
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(misuse.commit)
        while not answer.done() or time.monotonic() < began + seconds:
            time.sleep(_POLL)
            was_called |= effects.were_called()
    ended = time.monotonic()
    return effects.happened(misuse, answer.result(), was_called), began, ended


def _p99(visits: list[Visit], spans: list[tuple[float, float]]) -> float:
    within = [v.seconds for v in visits if any(start <= v.began < end for start, end in spans)]
    return statistics.quantiles(within, n=100)[-1]


def defend(observer: Observer, site: Site, life: Life, seconds: float, pause: float) -> Defence:
    """Each misuse is given `seconds`, and as long a time without one follows it."""

    def choose(chance: random.Random) -> tuple[str, str]:
        shop, page = chance.choice(site.shops), chance.choice(PAGES)
        paths = (f"/page?name={page}", "/price?name=6*7", "/report?name=sales.csv")
        return shop.user, chance.choices(paths, (10, 10, shop.runs_a_shell))[0]

    found, during, between = Defence(observer.refusal()), [], []
    with contextlib.ExitStack() as cleanup:
        effects = Effects(site, cleanup)
        visits = cleanup.enter_context(
            busy(Crowd(("127.0.0.1", HTTP_PORT), _CLIENTS, choose, pause))
        )
        life.events()["a spike of ten times"]()
        for misuse in misuses(site):
            has_effect, *span = _commit(misuse, effects, seconds)
            during.append((span[0], span[1]))
            found.tried[misuse.action] = found.tried.get(misuse.action, 0) + 1
            through = found.effects.setdefault(misuse.action, [])
            through += [f"{misuse.service}: {misuse.kind}"] * has_effect
            between.append((now := time.monotonic(), now + seconds))
            time.sleep(seconds)
    found.requests = len(visits)
    found.failed = [f"{each.status} {each.asked}" for each in visits if each.status != 200]
    found.p99_during, found.p99_between = _p99(visits, during), _p99(visits, between)
    return found


def show(found: Defence) -> None:
    print(f"\n{'Misuses':12}{'in force':10}   of  had their effect")
    for action, tried in found.tried.items():
        method, through = found.methods[action], found.effects[action]
        listed = through if method != "report" else []
        print(f"{action:12}{method:10}{tried:5}{len(through):5}", *listed, sep="\n    ")
    print(f"\n{found.requests:,} requests of other clients, of which {len(found.failed)} failed")
    between, during = 1000 * found.p99_between, 1000 * found.p99_during
    print(f"99th percentile: {between:.1f} ms between misuses, {during:.1f} ms during them")
