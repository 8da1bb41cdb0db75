"""ebph-replay syscalls: trains a profile on some traces, and judges others by it."""

import contextlib
import json

from ebph._errors import BadInput
from ebph._files import open_input
from ebph.profiles.replay import TraceReplay
from ebph.profiles.settings import ProfileSettings
from ebph.profiles.traces import read_traces

from .. import common
from ..common import Arguments
from ..lifecycle import require_root
from ..tables import print_table
from .progress import with_progress
from .settings import read_settings

_HIGHEST_SCORE = 1024


def replay_traces(arguments: Arguments) -> None:

    if arguments.train == arguments.test == "-":
        raise BadInput("only one of --train and --test can be standard input")
    settings, cache = read_settings(arguments, ProfileSettings), common.paths_of(arguments).cache
    with open_input(arguments.train) as training, open_input(arguments.test) as test:
        require_root()
        replay = TraceReplay(cache, settings.ignored_ids, settings.high_score)
        with contextlib.closing(replay):
            if not replay.train(
                with_progress(read_traces(training, arguments.train), training, "traces")
            ):
                raise BadInput(f"{arguments.train} holds no call to train on")
            judged = map(
                replay.judge, with_progress(read_traces(test, arguments.test), test, "traces")
            )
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
