"""A run of bpfbench as it is saved, and the comparison of two. docs/bpfbench.md has the format."""

import json
import os
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ebph._errors import BadInput, explain_os_error
from ebph.kernel.monitor.call_timer import Total

FORMAT = "ebph-bpfbench"
VERSION = 1
_LARGEST_FILE = 4 << 20


class CallTimes(Struct):
    """How often one call was made, and how long it took."""

    call: str
    count: int
    returned: int = 0
    total_ns: int = 0
    mean_ns: Annotated[float, Meta(ge=0, lt=2.0**64)] | None = None


class Run(Struct, kw_only=True):
    """One run, or a checkpoint of one."""

    format: str = FORMAT
    version: int = VERSION
    started: str | None = None
    seconds: float = 0
    complete: bool = False
    ebphd: bool = False
    kernel: str | None = None
    pid: int | None = None
    command: list[str] | None = None
    exit_status: int | None = None
    lost: int = 0
    calls: list[CallTimes]


class Comparison(Struct):
    """One call in two runs."""

    call: str
    base_count: int
    ebph_count: int
    base_ns: float | None
    ebph_ns: float | None
    difference_ns: float | None = None
    percent: float | None = None


def by_frequency(totals: dict[str, Total]) -> list[CallTimes]:
    return [
        CallTimes(
            name, *total, round(total.nanoseconds / total.returned, 1) if total.returned else None
        )
        for name, total in sorted(totals.items(), key=lambda item: (-item[1].calls, item[0]))
    ]


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}")


def check_writable(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is not a regular file; for standard output, use --json")
    try:
        draft = _draft_of(path.resolve())
        draft.touch(exist_ok=False)
        draft.unlink()
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error


def save(run: Run, path: Path) -> None:
    """Writes the run atomically, so that a crash leaves the last checkpoint whole."""
    path = path.resolve()
    draft = _draft_of(path)
    try:
        with draft.open("x") as file:
            print(json.dumps(msgspec.to_builtins(run)), file=file, flush=True)
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def load(path: Path) -> Run:
    try:
        with path.open("rb") as file:
            document = json.loads(file.read(_LARGEST_FILE))
        if document["format"] != FORMAT:
            raise ValueError
        if (version := document["version"]) > VERSION:
            raise BadInput(f"{path} has format version {version}; upgrade ebpH to read it")
        return msgspec.convert(document, Run)
    except OSError as error:
        raise BadInput(f"cannot read {explain_os_error(error)}") from error
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError):
        raise BadInput(f"{path} is not a whole run as bpfbench --save writes it") from None


def compare(base: Run, other: Run) -> list[Comparison]:
    """Returns a row for each call of either run, the most frequent first."""
    before, after = ({times.call: times for times in run.calls} for run in (base, other))
    rows = []
    for call in before | after:
        old, new = (each.get(call, CallTimes(call, 0)) for each in (before, after))
        rows.append(row := Comparison(call, old.count, new.count, old.mean_ns, new.mean_ns))
        if old.mean_ns and new.mean_ns is not None:
            row.difference_ns = round(new.mean_ns - old.mean_ns, 1)
            row.percent = round(100 * (new.mean_ns - old.mean_ns) / old.mean_ns, 1)
    return sorted(rows, key=lambda row: (-row.base_count - row.ebph_count, row.call))
