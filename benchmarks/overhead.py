"""What ebphd costs on micro-benchmarks and on real programs: tables, JSON and a plot."""

import argparse
import contextlib
import dataclasses
import json
import platform
import statistics
from pathlib import Path

from benchmarks import micro, workloads
from benchmarks.bench import bench, enter_private_network, require_programs
from benchmarks.conditions import Timings, interleave

Results = dict[str, dict[str, Timings]]
_SUITES = {"micro": 80, "workloads": 30, "lmbench": 12}  # and their rounds
# So many calls that no profile freezes, and the figures do not depend on when one would.
_CONFIG = """
profiles: {enabled: false, min_stable_calls: 1000000000000}
footprints: {enabled: false}
"""


def print_table(title: str, results: dict[str, Timings]) -> None:
    print(f"\n| {title} | Base, us | Empty hook, % | ebphd, % | Difference | In its programs, % |")
    print("|---|---|---|---|---|---|")
    for name, timings in results.items():
        cells = (
            f"{statistics.median(timings.base) / 1000:.2f}",
            *map(timings.percent, ("empty_hook", "ebphd")),
            timings.percent("ebphd", over="empty_hook"),
            f"{timings.percent_in_programs:.1f}",
        )
        print(f"| {name} |", *(f"{cell} |" for cell in cells), flush=True)


def write_json(results: Results, path: Path) -> None:
    def describe(timings: Timings) -> dict[str, object]:
        percent = {
            each: dataclasses.asdict(timings.percent(each)) for each in ("empty_hook", "ebphd")
        }
        return dataclasses.asdict(timings) | {"percent": percent}

    suites = {s: {name: describe(t) for name, t in cases.items()} for s, cases in results.items()}
    path.write_text(json.dumps({"kernel": platform.release(), "suites": suites}))


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    heights = [len(cases) + 2 for cases in results.values()]
    figure = Figure(figsize=(8, 0.27 * sum(heights) + 0.6), layout="constrained")
    grid = figure.subplots(len(results), squeeze=False, height_ratios=heights)
    for (axes,), (suite, cases) in zip(grid, results.items(), strict=True):
        for shift, condition, colour in (
            (-0.2, "empty_hook", "#aaaaaa"),
            (0.2, "ebphd", "#2b6cb0"),
        ):
            added = [timings.percent(condition) for timings in cases.values()]
            errors = [[e.value - e.low for e in added], [e.high - e.value for e in added]]
            places, label = [row + shift for row in range(len(added))], condition.replace("_", " ")
            axes.barh(places, [e.value for e in added], 0.4, xerr=errors, color=colour, label=label)
        axes.set_yticks(range(len(cases)), list(cases))
        axes.set(title=suite, xlabel="time added, % (with its 95% interval)")
        axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, help="default: from 12 to 80, by suite")
    parser.add_argument("--suite", choices=_SUITES, action="append", help="default: all there are")
    parser.add_argument("--only", default="", help="cases whose name holds one of these, as in a,b")
    parser.add_argument("--out", type=Path, default=Path("overhead"), help="gets .json and .png")
    arguments = parser.parse_args()
    suites = arguments.suite or _SUITES
    require_programs(workloads.PACKAGES if "workloads" in suites else {})
    import matplotlib  # noqa: F401  (better to miss it now than after the run)

    results: Results = {}
    with bench(_CONFIG) as daemon:
        enter_private_network()
        daemon.ebphd("start")
        for suite in suites:
            with contextlib.ExitStack() as cleanup:
                if suite == "workloads":
                    cases = workloads.start(daemon.folder, cleanup)
                else:
                    cases = (
                        micro.own_cases(daemon.folder)
                        if suite == "micro"
                        else micro.lmbench_cases()
                    )
                wanted = arguments.only.split(",")
                cases = {
                    name: case for name, case in cases.items() if any(w in name for w in wanted)
                }
                if cases:
                    results[suite] = interleave(
                        daemon,
                        cases,
                        arguments.rounds or _SUITES[suite],
                    )
                    print_table(suite, results[suite])
    if not results:
        parser.error("there is no such case; lmbench's programs must be on PATH")
    write_json(results, arguments.out.with_suffix(".json"))
    plot(results, arguments.out.with_suffix(".png"))


if __name__ == "__main__":
    main()
