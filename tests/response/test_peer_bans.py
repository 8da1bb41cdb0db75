"""The client behind an anomaly, and its ban: real servers and clients, between namespaces."""

import json
import os
import resource
import signal
import socket
import time

import pytest

from tests.support.harness import IN_GUEST, Daemon, is_stopped, wait_for
from tests.support.network import FAR, HOST, OTHER, PEER, Site, is_readable
from tests.support.servers import Server

SECOND_CLIENT = FAR


@pytest.fixture(scope="module")
def watched_site(tmp_path_factory, workshop):
    site = Site(Daemon(tmp_path_factory.mktemp("root"), workshop), profiling=True).start()
    yield site
    site.close()


@pytest.fixture
def site(watched_site):
    yield watched_site
    watched_site.reset()


@pytest.fixture
def serve(site, new_program, tmp_path):
    def start(style, listener=None, **options):
        listener = listener or site.host.listen(HOST[4])
        program = new_program(kind="tcp_server")
        return Server(site, program, style, listener, tmp_path / "shell-ran", **options)

    return start


def test_from_a_hidden_branch_to_a_ban_and_back(site, serve):
    ebph, server = site.daemon, serve("fork").train(deny_exec_lfc=2)
    port = server.ask(b"s")

    refusal = server.alert("exec_refused")
    assert (refusal["target"], server.marker.exists()) == (os.path.realpath("/bin/sh"), False)
    alert = server.alert()
    client = {"address": PEER[4], "port": port, "local_port": server.address[1]}
    assert alert["peer"] == refusal["peer"] == client | {"certain": True, "doubt": None}

    ban = ebph.event("ban", exe=server.program)
    assert (ban["address"], ban["dry_run"]) == (PEER[4], False)
    explained = ebph.admin("explain", alert["id"]).stdout
    for expected in ("[dup2]", "[execve]", "execve /bin/sh", "Refused exec", f"Banned {PEER[4]}"):
        assert expected in explained
    assert f"unblock {PEER[4]}" in explained

    assert not site.reaches(PEER[4], kind="tcp")
    assert site.status()["dropped"]["ban"] > 0
    server.ask(b"h", SECOND_CLIENT[4])

    ebph.admin("tolerize", "--exe", server.program)
    ebph.admin("unblock", PEER[4])
    server.ask(b"s")
    assert server.marker.exists()
    assert len(ebph.events("ban", exe=server.program)) == 1


@pytest.mark.parametrize(
    ("style", "request_", "bound_to", "source"),
    [
        ("worker", b"o", HOST[6], PEER[6]),
        ("worker", b"C", HOST[4], PEER[4]),
        ("fork", b"C", "::", PEER[4]),
        ("loop", b"o", HOST[4], PEER[4]),
    ],
)
def test_a_workers_or_its_childs_only_client_is_banned(
    site, serve, style, request_, bound_to, source
):
    database, _ = site.connect(4, outward=True)
    server = serve(style, site.host.listen(bound_to), also_inherits=[database.fileno()])
    server.train(b"hc", source).ask(request_, source)
    assert server.alert()["peer"]["address"] == source
    assert site.daemon.event("ban", exe=server.program)["address"] == source
    assert site.daemon.why(source)["entries"][0]["source"] == "automatic"


def test_the_next_client_of_a_worker_is_not_blamed(site, serve):
    server = serve("worker").train()
    server.ask(b"o")
    site.daemon.event("ban", exe=server.program)
    for _ in range(3):
        server.ask(b"h", SECOND_CLIENT[4])
    wait_for(lambda: len(site.daemon.events("anomaly", exe=server.program)) > 1)
    tail = site.daemon.events("anomaly", exe=server.program)[-1]
    assert (tail["severity"], tail["peer"]["address"] in (None, PEER[4])) == ("high", True)
    assert [ban["address"] for ban in server.bans()] == [PEER[4]]


def test_an_event_loop_with_several_clients_bans_nobody(serve):
    server = serve("loop").train()
    server.connect(SECOND_CLIENT[4])
    server.ask(b"o")
    peer = server.alert()["peer"]
    assert (peer["address"], peer["certain"], peer["doubt"]) == (None, False, "several_connections")
    assert not server.bans()
    assert "uncertain" in server.site.daemon.admin("explain", server.alert()["id"]).stdout


def test_nobody_is_banned_behind_a_unix_socket(serve, tmp_path):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "s"))
        listener.listen()
        server = serve("fork", listener).train()
    server.ask(b"o")
    assert server.alert()["peer"]["doubt"] == "unix_socket"
    assert not server.bans()


@pytest.mark.parametrize(("style", "doubt"), [("pool", "other_threads"), ("loop", "datagrams")])
def test_a_client_that_may_be_a_bystander_is_named_but_not_banned(site, serve, style, doubt):
    others = [site.host.socket(HOST[4]).fileno()] if doubt == "datagrams" else []
    server = serve(style, also_inherits=others).train()
    server.ask(b"o")
    peer = server.alert()["peer"]
    assert (peer["address"], peer["certain"], peer["doubt"]) == (PEER[4], False, doubt)
    assert not server.bans()


@pytest.mark.parametrize(("style", "doubt"), [("loop", "other_work"), ("epoll", "event_loop")])
def test_the_one_client_left_in_an_event_loop_does_not_answer_for_another(serve, style, doubt):
    server = serve(style).train()
    server.connect(SECOND_CLIENT[4])
    time.sleep(0.2)  # longer than a request waits to be accepted
    server.ask(b"a")
    assert server.alert()["peer"]["doubt"] == doubt
    assert not server.bans()


def test_what_a_signal_causes_is_not_the_clients_doing(serve):
    server = serve("worker").train()
    server.connect()
    time.sleep(0.2)
    server.process.send_signal(signal.SIGHUP)
    alert = server.site.daemon.event("anomaly", exe=server.program)
    assert (alert["trigger"], alert["peer"]["doubt"]) == ("signal", "other_work")
    assert not server.site.daemon.events("ban", exe=server.program)


def test_a_fault_that_every_client_meets_bans_only_a_few(site, serve):
    server = serve("fork").train(max_peer_bans=1)
    server.ask(b"o")
    site.daemon.event("ban", exe=server.program)
    server.ask(b"o", SECOND_CLIENT[4])
    assert "max_peer_bans" in site.daemon.event("ban_withheld", exe=server.program)["reason"]
    site.daemon.unblock(PEER[4])
    server.ask(b"o", SECOND_CLIENT[4])
    assert site.daemon.event("ban", exe=server.program, address=SECOND_CLIENT[4])


@pytest.mark.parametrize(("descriptor", "doubt"), [(900, None), (6000, "too_many_files")])
def test_a_long_table_of_files(site, serve, descriptor, doubt):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 8192), max(limits[1], 8192)))
    with os.fdopen(os.dup2(os.open("/dev/null", os.O_RDONLY), descriptor)):
        server = serve("worker", also_inherits=[descriptor]).train(ban_peer="never")
    server.ask(b"o")
    assert server.alert()["peer"]["doubt"] == doubt


@pytest.mark.parametrize(
    ("source", "settings", "reason"),
    [
        (OTHER[4], {}, "a gateway"),
        (PEER[4], {"never_ban": [PEER[4]]}, "never_ban"),
        (PEER[4], {"allow": [PEER[4]]}, "allow list"),
    ],
)
def test_the_lock_out_rules_hold(site, serve, source, settings, reason):
    server = serve("fork").train()
    site.configure(response={"ban_peer": "10m"}, **settings)
    server.ask(b"o", source)
    assert reason in site.daemon.event("ban_withheld", exe=server.program)["reason"]
    server.ask(b"h", source)
    commands = site.daemon.explain(server.alert()["id"])["commands"]
    assert "block" not in json.dumps(commands)


def test_nothing_is_banned_by_default_in_report_mode_or_in_a_dry_run(site, serve):
    by_default, reporting, dry = (serve("fork").train() for _ in range(3))
    site.configure()
    by_default.ask(b"o")
    assert not by_default.bans()
    (_, block) = site.daemon.explain(by_default.alert()["id"])["commands"]["reject"]
    assert block.endswith(f"block {PEER[4]} --for 1d")

    rules = [{"exe": str(reporting.program), "mode": "report"}]
    site.configure(response={"ban_peer": "1m", "dry_run": True}, programs=rules)
    for server in (reporting, dry):
        server.ask(b"o")
    assert site.daemon.event("ban", exe=dry.program)["dry_run"]
    assert not reporting.bans()
    assert site.reaches(PEER[4])


def test_a_held_worker_is_still_traced_to_its_client(site, serve):
    """Each call is reported by itself, and none is high without the others."""
    delay = "2s" if IN_GUEST else "1200ms"
    server = serve("worker").train(delay_factor=1000, max_delay=delay)
    client = server.connect()
    client.send(b"o")
    assert site.daemon.event("ban", exe=server.program)["address"] == PEER[4]
    assert not is_readable(client)
    wait_for(lambda: is_stopped(server.process.pid))
    events = site.daemon.events("anomaly", exe=server.program)
    assert len(events) > 1
    assert len({event["burst"] for event in events}) == 1
