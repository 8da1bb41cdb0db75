"""ebph-top, in a real terminal."""

import contextlib
import json

import pytest

from tests.support.harness import SCRIPTS, UNUSED_CALLS, is_stopped, wait_for
from tests.support.network import PEER
from tests.support.terminal import Terminal

pytestmark = pytest.mark.host_only
A, B = UNUSED_CALLS[:2]
CALM = f"repeat 140 {{ {A} }}"


@pytest.fixture
def open_top(tmp_path):
    with contextlib.ExitStack() as cleanup:

        def start(ebph, **options):
            command = [SCRIPTS / "ebph-top", "--root", ebph.paths.root, "--interval", "200ms"]
            terminal = Terminal(tmp_path / "tmux", *command, **options)
            return cleanup.enter_context(contextlib.closing(terminal))

        yield start


def test_every_key_does_its_job_at_80_by_24(site, new_program, open_top):
    site.profiling = True
    ebph, shop, held = site.start().daemon, new_program("shop"), new_program("stuck")
    shop.run(CALM)
    ebph.block(PEER[4], duration="1h", reason="guessing")
    top = open_top(ebph)
    screen = top.shows("shop", "training", PEER[4], "guessing", "1 blocked", "drops/s", "q quit")
    assert len(screen.splitlines()) == 24

    top.press("/", *"shop", "Enter").shows("[shop]", "1/1")
    top.press("Enter").shows("What keeps it from being normal")
    top.press("q", "n").shows("Normalize shop now")
    top.press("n").shows("q quit")
    assert ebph.profile(shop)["status"] == "training"
    top.press("n", "y").shows("shop is now normal", "100%")

    shop.run(CALM, B, CALM)
    top.press("Tab").shows(f"low  {B}")
    top.press("e").shows(f"[{B}]", "it usually calls")
    assert top.press("p").shows("Pairs of", "call \\ earlier").count("X") == 3
    top.press("Right").shows(f"{A} after {B}: new at 1,2,3,4,5,6,7,8 calls apart")
    top.press("a", "y").shows("Added 16 pairs")

    top.press("Escape").shows("guessing")
    top.press("Tab", "u", "y").shows(f"Unblocked {PEER[4]}", "0 blocked")
    assert site.reaches(PEER[4])

    ebph.train(held, CALM, "pause")
    site.configure(response={"delay_factor": 100000, "max_delay": "1h", "max_hold": "1h"})
    process = held.start(CALM, B, "pause")
    wait_for(lambda: is_stopped(process.pid))
    top.shows("HELD", "1 held", str(process.pid))
    top.press("Tab", "Tab", "Tab", "t", "y").shows("stuck is now training")
    process.paused()

    assert top.press("q").exit_status() == 0


def test_hostile_names_small_windows_and_a_daemon_that_goes_away(own_daemon, new_program, open_top):
    ebph = own_daemon().start()
    new_program("\x1b[2J\n[red]日本語").run()
    top = open_top(ebph, environment={"LC_ALL": "C"})
    top.press("/", *"red", "Enter").shows("\\x1b[2J\\n[red]", "1/1", "Firewall  off")
    top.run("resize-window", "-x", 30, "-y", 5)
    top.shows("too small")
    top.run("resize-window", "-x", 40, "-y", 14)
    top.press("p").shows("Pairs of")
    top.press("End", "q")
    ebph.stop()
    top.shows("ebphd is not running")
    ebph.start()
    top.shows("Tab list")


def test_in_a_pipe_it_prints_once(ebph, program):
    program.run()
    assert program.path.name in ebph.cli("ebph-top").stdout
    snapshot = json.loads(ebph.cli("ebph-top", "--json").stdout)
    assert str(program) in [profile["exe"] for profile in snapshot["profiles"]]


def test_a_service_has_a_pane_a_page_and_alerts(own_daemon, new_actor, open_top):
    shop = new_actor(own_daemon().start()).start().serve()
    top = open_top(shop.daemon)
    top.shows("SERVICES", "training")
    top.press("Tab", "e").shows("Listens on", "tcp 127.0.0.1:8000")
    top.press("q", "n", "y").shows("is now normal")
    shop.alarm("raw")
    top.press("/", *"raw_socket", "Enter", "Tab").shows("privilege raw_socket")
    top.press("a", "y")
    wait_for(lambda: shop.known("privilege"), "the acceptance")


def test_it_leads_with_the_incidents(own_daemon, new_actor, open_top):
    shop = new_actor(own_daemon().start()).start().serve().normalize()
    incident = shop.alarm("run", "/usr/bin/true")["incident"]
    top = open_top(shop.daemon)
    assert top.shows("INCIDENTS", f">{incident}").index("INCIDENTS") < top.screen().index(
        "PROFILES"
    )
    top.press("Enter").shows("Did:", "ran /usr/bin/true")
    top.press("a", "y").shows(f"The incident {incident} is accepted")
    assert "/usr/bin/true" in shop.known("exec")
