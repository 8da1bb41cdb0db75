"""Memory and start-up time: idle, with many profiles and threads, and under one-off programs.

Kernel memory is the growth of unreclaimable slab, vmalloc and per-CPU memory, so it includes the
allocator's rounding, and whatever else the machine does meanwhile.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.bench import Bench, bench


def kilobytes(file: str, *fields: str) -> int:
    values = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(file).read_text()))
    return sum(int(values[field]) for field in fields)


def kernel_kb() -> int:
    time.sleep(2)  # for frees that wait on a grace period
    return kilobytes("/proc/meminfo", "SUnreclaim", "VmallocUsed", "Percpu")


def show(what: str, value: float, unit: str = "") -> None:
    print(f"{what:46}{value:10.{2 if unit else 0}f} {unit}", flush=True)


def show_resident(daemon: Bench, when: str) -> None:
    resident = kilobytes(f"/proc/{daemon.status()['pid']}/status", "VmRSS")
    show(f"daemon resident, {when}", resident / 1024, "MB")


def run_one_offs(daemon: Bench, count: int) -> None:
    """Each is a script, the cheapest file that gets a profile of its own."""
    for number in range(count):
        script = daemon.folder / f"once{number}"
        script.write_text(f"#!{daemon.load}\n")
        script.chmod(0o755)
        subprocess.run([script], check=True)
        script.unlink()


def run_copies(daemon: Bench, count: int) -> None:
    for number in range(count):
        copy = daemon.folder / f"copy{number}"
        shutil.copy(daemon.load, copy)
        subprocess.run([copy], check=True)
        copy.write_bytes(b"")  # keeps the path, and frees the disk


def measure_idle(daemon: Bench) -> None:
    times: dict[str, list[float]] = {"compiling": [], "compiled before": []}
    for _ in range(5):
        shutil.rmtree(daemon.paths.cache, ignore_errors=True)
        for taken in times.values():
            taken.append(daemon.ebphd("start"))
            daemon.ebphd("stop")
    for case, taken in times.items():
        show(f"start, {case} (median of 5)", statistics.median(taken), "s")
    before = kernel_kb()
    daemon.ebphd("start")
    show("kernel memory up front", (kernel_kb() - before) / 1024, "MB")
    show_resident(daemon, "idle")


def measure_threads(daemon: Bench, count: int) -> None:
    command = [str(daemon.load), "threads", str(count)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout and process.stdout.readline(), "raise kernel.pid_max"
        status = daemon.status()
    show(f"threads watched, of {count + 1}", status["threads"])


def measure_profiles(daemon: Bench, count: int) -> None:
    before = kernel_kb()
    run_copies(daemon, count)
    calls = len(daemon.inspect(exe=daemon.folder / "copy0")["calls"])
    show(f"kernel memory, a profile of {calls} calls", (kernel_kb() - before) / count, "KB")
    show(f"stop, saving {count} profiles", daemon.ebphd("stop"), "s")
    show(f"start, loading {count} profiles", daemon.ebphd("start"), "s")
    show_resident(daemon, f"{count} profiles")
    began = time.monotonic()
    listed = len(daemon.profiles())
    show(f"listing {listed} profiles", time.monotonic() - began, "s")


def measure_one_offs(daemon: Bench, count: int) -> None:
    run_one_offs(daemon, count)
    time.sleep(5)
    daemon.save()
    status = daemon.status()
    for field in ("profiles", "evicted", "lost_profiles", "lost_pairs", "lost_events"):
        show(f"after {count} one-off programs: {field}", status[field])
    disk = sum(file.stat().st_blocks for file in daemon.paths.state.rglob("*")) / 2048
    show("saved profiles on disk", disk, "MB")
    show_resident(daemon, "after them")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=20000)
    parser.add_argument("--profiles", type=int, default=10000)
    parser.add_argument("--one-offs", type=int, default=50000)
    arguments = parser.parse_args()
    with bench() as daemon:
        measure_idle(daemon)
        measure_profiles(daemon, arguments.profiles)
        measure_one_offs(daemon, arguments.one_offs)
        measure_threads(daemon, arguments.threads)


if __name__ == "__main__":
    main()
