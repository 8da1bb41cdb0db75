"""What ebphd adds to a known call, against what an empty hook adds.

The three conditions take turns within each round, so that the machine's drift cancels.
"""

import os
import shutil
import statistics
import subprocess
from pathlib import Path

from benchmarks.bench import Bench, bench
from ebph.kernel import libbpf

ROUNDS = 60
_RETURN_ZERO = bytes.fromhex("b700000000000000 9500000000000000")


class Caller:
    def __init__(self, load: Path, state: str) -> None:
        self.state = state
        self.path = shutil.copy(load, load.with_name(state))
        self.process = subprocess.Popen(
            [self.path, "time"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        os.sched_setaffinity(self.process.pid, {max(os.sched_getaffinity(0))})

    def nanoseconds(self) -> float:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(b".")
        return float(self.process.stdout.readline())


def one_round(daemon: Bench, caller: Caller, empty_hook: int) -> tuple[float, float, float]:
    bare = caller.nanoseconds()
    link = libbpf.attach(empty_hook, "sys_enter")
    floor = caller.nanoseconds()
    os.close(link)
    daemon.on()
    watched = caller.nanoseconds()
    daemon.off()
    return bare, floor - bare, watched - bare


def main() -> None:
    empty_hook = libbpf.load_program("empty", libbpf.PROGRAM_RAW_TRACEPOINT, _RETURN_ZERO)
    # So many calls that the training profile never freezes.
    with bench("profiles: {min_stable_calls: 1000000000000}") as daemon:
        daemon.ebphd("start")
        callers = [Caller(daemon.load, state) for state in ("training", "normal")]
        for caller in callers * 3:
            caller.nanoseconds()
        daemon.normalize(exe=callers[1].path)
        daemon.off()
        print("state     no hook  empty hook    ebphd  ratio  (quartiles)  calls checked")
        for caller in callers:
            rounds = [one_round(daemon, caller, empty_hook) for _ in range(ROUNDS)]
            bare, floor, added = map(statistics.median, zip(*rounds, strict=True))
            low, _, high = statistics.quantiles(each[2] / each[1] for each in rounds)
            profile = daemon.inspect(exe=caller.path)
            assert (profile["status"], profile["anomalies"]) == (caller.state, 0)
            print(
                f"{caller.state:8} {bare:5.0f} ns {floor:+8.0f} ns {added:+5.0f} ns"
                f" {added / floor:6.2f}  ({low:.2f}-{high:.2f}) {profile['train_count']:14}"
            )
            caller.process.communicate()


if __name__ == "__main__":
    main()
