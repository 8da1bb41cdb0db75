"""ebph-replay syscalls: trains a profile on some traces, and judges others by it."""

import contextlib
import json
import os
from collections.abc import Iterator

from ebph._errors import BadInput
from ebph._files import open_input
from ebph.profiles.replay import TraceReplay
from ebph.profiles.settings import ProfileSettings
from ebph.profiles.traces import Trace, read_traces

from .. import common
from ..common import Arguments
from ..lifecycle import require_root
from ..tables import print_table
from ..wording import counted
from .progress import with_progress
from .settings import read_settings

_HIGHEST_SCORE = 1024


def _read_one(name: str) -> Iterator[Trace]:
    count = first = 0

    def note_unread(line: int) -> None:
        nonlocal count, first
        count, first = count + 1, first or line

    with open_input(name) as file:
        yield from with_progress(read_traces(file, name, note_unread), file, "traces")
    if count:
        common.warn(
            [f"{name}: {counted(count, 'line')} not understood, starting with line {first}"]
        )


def _read_all(names: list[str]) -> Iterator[Trace]:
    return (trace for name in names for trace in _read_one(name))


def replay_traces(arguments: Arguments) -> None:
    names = [*arguments.train, *arguments.test]
    if names.count("-") > 1:
        raise BadInput("only one of --train and --test can be standard input")
    for name in (each for each in names if each != "-" and not os.access(each, os.R_OK)):
        open_input(name)  # It says why, before any time is spent.
    settings, cache = read_settings(arguments, ProfileSettings), common.paths_of(arguments).cache
    require_root()
    replay = TraceReplay(cache, settings.ignored_ids, settings.high_score)
    with contextlib.closing(replay):
        if not replay.train(_read_all(arguments.train)):
            raise BadInput(f"{', '.join(arguments.train[:3])} holds no call to train on")
        judged = map(replay.judge, _read_all(arguments.test))
        if arguments.json:
            for judgement in judged:
                print(json.dumps(judgement._asdict()))
            return
        rows = [
            [each.score, each.lfc, "high" if each.alarm else None, each.name] for each in judged
        ]
    print_table(["SCORE", "LFC", "ALARM", "NAME"], rows, numeric=("SCORE", "LFC"))
    threshold = (
        "" if replay.high_score > _HIGHEST_SCORE else f", at a score of {replay.high_score} or more"
    )
    print(f"{sum(bool(row[2]) for row in rows)} of {len(rows)} traces alarm{threshold}")
