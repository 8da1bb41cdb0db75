"""Alert quality on recorded traces: ebph-replay, with plain LFC and 6-grams beside it.

Takes a folder with a subfolder for each set, holding train, normal and attack as .txt.xz. Attack
traces of one name are one run, which is caught if any of them alarms.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from ebph.profiles.traces import Trace, read_traces

_FRAME, _GRAM = 128, 6
Scorer = Callable[[list[Trace], list[Trace]], list[int]]


class Tally(NamedTuple):
    caught: int
    runs: int
    false_alarms: int
    normal: int

    def __str__(self) -> str:
        share = self.false_alarms / self.normal
        return f"{self.caught} of {self.runs}; {self.false_alarms} of {self.normal} ({share:.2%})"


def read_set(folder: Path) -> Iterator[list[Trace]]:
    for part in ("train", "normal", "attack"):
        with (folder / f"{part}.txt.xz").open("rb") as file:
            yield list(read_traces(file, file.name))


def replay(train: list[Trace], test: list[Trace]) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as root:
        command: list[str | Path] = [
            Path(sys.executable).with_name("ebph-replay"),
            "syscalls",
            "--json",
            "--root",
            root,
        ]
        for flag, traces in (("--train", train), ("--test", test)):
            path = Path(root, flag)
            path.write_text("".join(f"{name}\t{' '.join(calls)}\n" for name, calls in traces))
            command += [flag, path]
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL)
        return list(map(json.loads, output.splitlines()))


def plain_lfc(train: list[Trace], test: list[Trace]) -> list[int]:
    return [row["lfc"] for row in replay(train, test)]


def six_grams(train: list[Trace], test: list[Trace]) -> list[int]:
    """The most unseen 6-grams within a frame."""

    def grams(trace: Trace) -> Iterator[tuple[str, ...]]:
        return zip(*(trace.steps[start:] for start in range(_GRAM)), strict=False)

    def peak(trace: Trace) -> int:
        unseen: deque[int] = deque()
        most = 0
        for position, gram in enumerate(grams(trace)):
            if gram not in known:
                unseen.append(position)
                while unseen[0] <= position - _FRAME:
                    unseen.popleft()
                most = max(most, len(unseen))
        return most

    known = {gram for trace in train for gram in grams(trace)}
    return list(map(peak, test))


def baseline_alarms(score: Scorer, train: list[Trace], test: list[Trace]) -> list[bool]:
    """The threshold lets 1% of the last quarter of `train` alarm, when trained on the rest."""
    cut = len(train) * 3 // 4
    held_out = sorted(score(train[:cut], train[cut:]), reverse=True)
    return [each > held_out[len(held_out) // 100] for each in score(train, test)]


def evaluate(folder: Path, seed: int) -> dict[str, Tally]:
    """A seed other than 0 deals the normal traces out afresh, and leaves out the baselines."""
    train, normal, attack = read_set(folder)
    if seed:
        dealt = random.Random(seed).sample(train + normal, len(train) + len(normal))
        train, normal = dealt[: len(train)], dealt[len(train) :]
    alarms = {"ebpH": [row["alarm"] for row in replay(train, normal + attack)]}
    for name, score in () if seed else (("Plain LFC", plain_lfc), ("6-grams", six_grams)):
        alarms[name] = baseline_alarms(score, train, normal + attack)

    def tally(raised: list[bool]) -> Tally:
        caught = {t.name for t, alarm in zip(attack, raised[len(normal) :], strict=True) if alarm}
        return Tally(
            len(caught), len({t.name for t in attack}), sum(raised[: len(normal)]), len(normal)
        )

    return {name: tally(raised) for name, raised in alarms.items()}


def summarise(name: str, tallies: list[Tally]) -> str:
    caught = [each.caught for each in tallies]
    shares = [each.false_alarms / each.normal for each in tallies]
    runs = f"{median(caught):g} of {tallies[0].runs} | {min(caught)}"
    return f"| {name} | {runs} | {median(shares):.2%} | {max(shares):.2%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=10, help="other splits to try as well")
    parser.add_argument("--seed", type=int, default=101, help="of the first of those")
    arguments = parser.parse_args()
    sets = sorted(path.parent for path in arguments.folder.glob("*/train.txt.xz"))
    others: dict[str, list[Tally]] = {}
    for seed in (0, *range(arguments.seed, arguments.seed + arguments.splits)):
        results = {folder.name: evaluate(folder, seed) for folder in sets}
        if unm := [tallies for name, tallies in results.items() if name.startswith("unm")]:
            pooled = {m: map(sum, zip(*(each[m] for each in unm), strict=True)) for m in unm[0]}
            results["unm, pooled"] = {method: Tally(*sums) for method, sums in pooled.items()}
        print(f"\nSplit {seed or 'as given'}: attack runs caught; normal traces alarming")
        for name, tallies in results.items():
            print(f"| {name} |", *(f"{method}: {tally} |" for method, tally in tallies.items()))
            if seed:
                others.setdefault(name, []).append(tallies["ebpH"])
    print("\n| Over the other splits | Median caught | Worst | Median alarming | Worst |")
    print(*(summarise(*each) for each in others.items()), sep="\n")


if __name__ == "__main__":
    main()
