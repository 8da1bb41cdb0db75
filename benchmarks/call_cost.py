"""What ebphd adds to a known call, against what an empty hook adds.

The three conditions take turns within each round, so that the machine's drift cancels.
"""

import argparse
import os
import shutil
import statistics
import subprocess
from pathlib import Path

from benchmarks.bench import Bench, bench, booted_with
from benchmarks.conditions import empty_hook

ROUNDS = 60


class Caller:
    def __init__(self, load: Path, state: str, threads: int) -> None:
        self.state, self.threads = state, threads
        self.path = shutil.copy(load, load.with_name(f"{state}{threads}"))
        self.process = subprocess.Popen(
            [self.path, "time" if threads == 1 else "pair"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        os.sched_setaffinity(self.process.pid, {max(os.sched_getaffinity(0))})

    def nanoseconds(self) -> float:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(b".")
        return float(self.process.stdout.readline())


def one_round(daemon: Bench, caller: Caller) -> tuple[float, float, float]:
    bare = caller.nanoseconds()
    with empty_hook():
        floor = caller.nanoseconds()
    daemon.on()
    watched = caller.nanoseconds()
    daemon.off()
    return bare, floor - bare, watched - bare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backups", action="store_true", help="attach the backup hooks too")
    preemption = "full" if parser.parse_args().backups else "none"
    # So many calls that the training profile never freezes.
    config = "profiles: {min_stable_calls: 1000000000000}\nfootprints: {enabled: false}"
    with bench(config) as daemon:
        with booted_with(preemption, daemon.folder):
            daemon.ebphd("start")
        callers = [
            Caller(daemon.load, state, threads)
            for state in ("training", "normal")
            for threads in (1, 2)
        ]
        for caller in callers * 20:
            caller.nanoseconds()
        for caller in callers[2:]:
            daemon.normalize(exe=caller.path)
        daemon.off()
        print("state threads  no hook  empty hook    ebphd  ratio  (quartiles)  calls checked")
        for caller in callers:
            rounds = [one_round(daemon, caller) for _ in range(ROUNDS)]
            bare, floor, added = map(statistics.median, zip(*rounds, strict=True))
            low, _, high = statistics.quantiles(each[2] / each[1] for each in rounds)
            profile = daemon.inspect(exe=caller.path)
            assert profile["status"] == caller.state
            print(
                f"{caller.state:8} {caller.threads:4}"
                f" {bare:5.0f} ns {floor:+8.0f} ns {added:+5.0f} ns"
                f" {added / floor:6.2f}  ({low:.2f}-{high:.2f}) {profile['train_count']:14}"
            )
            caller.process.communicate()


if __name__ == "__main__":
    main()
