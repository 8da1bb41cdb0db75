"""ebph-replay packets: shows what the firewall would do with a capture's packets."""

import json
import os
from collections import Counter

from ebph._files import open_input
from ebph.replay.captures import read_capture
from ebph.replay.packets import PacketReplay, ReplayConfig, Verdict

from .. import common
from ..common import Arguments
from ..lifecycle import require_root
from ..tables import print_table
from .progress import with_progress
from .settings import read_settings


def replay_packets(arguments: Arguments) -> None:

    paths, settings = common.paths_of(arguments), read_settings(arguments, ReplayConfig)
    with open_input(arguments.file) as file:
        require_root()
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # some counts are for each CPU
        replay = PacketReplay(
            settings, arguments.host, arguments.interface, paths.cache, arguments.route
        )
        common.warn(replay.warnings)
        totals: Counter[Verdict] = Counter()
        try:
            packets = with_progress(read_capture(file, arguments.file), file, "packets")
            for number, packet in enumerate(packets, 1):
                verdict = replay.judge(packet)
                totals[verdict._replace(sids=())] += 1
                if arguments.json:
                    optional = {"rule": verdict.rule, "sids": verdict.sids}
                    fields = {"n": number, "verdict": verdict.verdict, "reason": verdict.reason}
                    print(json.dumps(fields | {k: v for k, v in optional.items() if v}))
            common.warn(replay.losses())
        finally:
            replay.close()
            if totals and not arguments.json:
                _summarise(totals)
    if not totals and not arguments.json:
        print("The capture holds no packet")
    elif arguments.host and not any(verdict.reason == "outgoing" for verdict in totals):
        common.warn(
            ["no packet comes from a --host address"] * (settings.firewall.policy == "drop")
        )


def _summarise(totals: Counter[Verdict]) -> None:
    rows = [
        [verdict, reason, rule, count, f"{count / totals.total():.1%}"]
        for (verdict, reason, rule, _), count in sorted(
            totals.items(), key=lambda item: (item[0].verdict, -item[1])
        )
    ]
    headers = ["VERDICT", "REASON", "RULE", "PACKETS", "SHARE"]
    print_table(headers, rows, numeric=headers[2:])
    dropped = sum(count for verdict, count in totals.items() if verdict.verdict != "pass")
    print(f"{dropped} of {totals.total()} packets would be dropped")
