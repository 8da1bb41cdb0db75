"""Scoring recorded traces, through ebph-replay syscalls."""

import json
import random
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import command, words
from tests.support.reference import missing_pairs, pairs_of, peak_lfc_and_score

pytestmark = pytest.mark.host_only


@pytest.fixture
def replay_files(tmp_path, workshop):
    def run(train, test, *flags, check=True):
        files = []
        for flag, content in (("--train", train), ("--test", test)):
            if not isinstance(content, Path):
                (tmp_path / flag[2:]).write_text(content)
            files += [flag, content if isinstance(content, Path) else tmp_path / flag[2:]]
        return command("ebph-replay", "syscalls", *files, "--root", tmp_path, *flags, check=check)

    return run


def judged(done):
    return list(map(json.loads, done.stdout.splitlines()))


class TestReplay:
    def test_scores_agree_with_the_reference_and_with_any_order(self, replay_files):
        chance = random.Random(5)
        # Among them the numbers that are futex, execve and sigreturn here, and ones that are none.
        calls = [*map(str, [*range(12, 20), 59, 202, 219, 4001]), "read", "sunos_call"]
        train = [chance.choices(calls, k=100) for _ in range(4)]
        test = [chance.choices(calls, k=chance.choice([0, 5, 900])) for _ in range(9)] * 2
        texts = (
            "".join(f"t {n}\t{' '.join(t)}\n" for n, t in enumerate(each)) for each in (train, test)
        )
        rows = judged(replay_files(*texts, "--json"))
        known = set().union(*map(pairs_of, train))
        assert [(row["lfc"], row["score"]) for row in rows] == [
            peak_lfc_and_score(missing_pairs(trace, known) or [0]) for trace in test
        ]
        assert [row["name"] for row in rows] == [f"t {n}" for n in range(18)]
        assert max(row["score"] for row in rows) > 32

    @pytest.mark.parametrize("flags", ["-f -o {}", "-f -tt -T -i -o {}", "-f -r 2>{}"])
    def test_straces_output_is_read(self, replay_files, program, tmp_path, flags):
        def record(name, *script):
            path = tmp_path / name
            subprocess.run(
                f"strace {flags.format(path)} {program} {' '.join(words(*script))}",
                shell=True,
                check=True,
            )
            return path

        def script(child):
            calm = "repeat 20 { getpid getuid }"
            return f"on 10 {{ getegid }} {calm} raise 10 {calm} fork {{ {calm} {child} }}"

        train = record("a", script(""))
        rows = judged(
            replay_files(train, record("b", script("geteuid getppid getgid getsid")), "--json")
        )
        assert [(row["score"] > 0, row["alarm"]) for row in rows] == [(True, True), (False, False)]

    def test_the_table_and_the_errors(self, replay_files):
        train = "one\t" + "read write " * 20
        output = replay_files(train, f"{train}\n\x1b[2J\t" + "open close " * 9).stdout
        assert output.splitlines()[2].split()[2:] == ["high", "\\x1b[2J"]
        assert output.endswith("1 of 2 traces alarm, at a score of 32 or more\n")
        for texts, cause in {
            ("", train): "no call",
            (train, f"{train}\nno tab"): "test:2:",
            (train, "hello"): "neither",
        }.items():
            done = replay_files(*texts, check=False)
            assert done.returncode == 2 and cause in done.stderr

    def test_the_public_sendmail_attacks_are_caught(self, replay_files, public_data):
        folder = public_data / "syscalls/unm-sendmail"
        rows = judged(replay_files(folder / "train.txt.xz", folder / "attack.txt.xz", "--json"))
        assert len({row["name"] for row in rows if row["alarm"]}) >= 9
