"""A run of bpfbench as it is saved, and the comparison of two. docs/bpfbench.md has the format."""

import json
import os
from pathlib import Path
from typing import Any

from ebph._errors import BadInput, explain_os_error
from ebph.kernel.monitor.call_timer import Total

FORMAT = "ebph-bpfbench"
VERSION = 1
_LARGEST_FILE = 4 << 20
Run = dict[str, Any]


def describe(totals: dict[str, Total], **about: Any) -> Run:
    calls = [
        {
            "call": name,
            "count": total.calls,
            "returned": total.returned,
            "total_ns": total.nanoseconds,
            "mean_ns": round(total.nanoseconds / total.returned, 1) if total.returned else None,
        }
        for name, total in sorted(totals.items(), key=lambda item: (-item[1].calls, item[0]))
    ]
    return {"format": FORMAT, "version": VERSION, **about, "calls": calls}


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
    """A crash leaves the last checkpoint whole."""
    path = path.resolve()
    draft = _draft_of(path)
    try:
        with draft.open("x") as file:
            print(json.dumps(run), file=file, flush=True)
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def load(path: Path) -> Run:
    try:
        with path.open("rb") as file:
            run: Run = json.loads(file.read(_LARGEST_FILE))
        if run["format"] != FORMAT:
            raise ValueError
        if run["version"] > VERSION:
            raise BadInput(f"{path} has format version {run['version']}; upgrade ebpH to read it")
        if not isinstance(run["calls"], list) or not all(map(_is_row, run["calls"])):
            raise ValueError
    except OSError as error:
        raise BadInput(f"cannot read {explain_os_error(error)}") from error
    except (ValueError, LookupError, TypeError, RecursionError):
        raise BadInput(f"{path} is not a whole run as bpfbench --save writes it") from None
    return run


def _is_row(row: Any) -> bool:
    mean = row["mean_ns"]
    return (
        type(row["call"]) is str
        and type(row["count"]) is int
        and (mean is None or (type(mean) in (int, float) and 0 <= mean < 2**64))
    )


def compare(base: Run, other: Run) -> list[dict[str, Any]]:
    """One row for each call of either run, the most frequent first."""
    before, after = ({row["call"]: row for row in run["calls"]} for run in (base, other))
    rows = []
    for call in before | after:
        old, new = (each.get(call, {"count": 0, "mean_ns": None}) for each in (before, after))
        both = old["mean_ns"] and new["mean_ns"] is not None
        difference = new["mean_ns"] - old["mean_ns"] if both else None
        rows.append(
            {
                "call": call,
                "base_count": old["count"],
                "ebph_count": new["count"],
                "base_ns": old["mean_ns"],
                "ebph_ns": new["mean_ns"],
                "difference_ns": None if difference is None else round(difference, 1),
                "percent": None
                if difference is None
                else round(100 * difference / old["mean_ns"], 1),
            }
        )
    return sorted(rows, key=lambda row: (-row["base_count"] - row["ebph_count"], row["call"]))
