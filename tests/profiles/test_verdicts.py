"""A service's anomalies: what is high, what set it off, and what is learned from it."""

import signal

import pytest

from tests.support.harness import NUMBERS, UNUSED_CALLS, is_stopped, wait_for

A, B = UNUSED_CALLS[:2]
CALM = f"repeat 140 {{ {A} }}"
TROUBLE = (
    "getsockopt",
    "shutdown",
    "epoll_ctl",
    "sched_yield",
    "gettid",
    "lseek",
    "fcntl",
    "fsync",
)
INTRUSION = UNUSED_CALLS[:6]
PAIRS_ALONE = {"footprints": {"enabled": False}}


@pytest.fixture
def new_server(ebph, new_actor):
    def make(**settings):
        ebph.configure(**settings)
        server = new_actor(ebph).start()
        server.do("listen", 8000).accept().do("read", server.file("www/index.html"))
        for _ in range(20):
            server.accept()
        if "footprints" in settings:
            ebph.normalize(exe=server.path)
            return server
        return server.normalize()

    return make


def anomaly_of(server, *words):
    seen = len(server.daemon.events("anomaly", exe=server.path))
    server.attempt(*words)
    return wait_for(lambda: server.daemon.events("anomaly", exe=server.path)[seen:])[0]


def calls(*names):
    return "call", *(NUMBERS[name] for name in names)


@pytest.mark.parametrize("settings", [{}, PAIRS_ALONE], ids=["footprints", "pairs"])
def test_trouble_is_low_and_code_that_touches_nothing_is_high(new_server, settings):
    server = new_server(**settings)
    trouble = anomaly_of(server.accept(), *calls(*TROUBLE))
    assert (trouble["severity"], trouble["trigger"]) == ("low", "request")
    assert trouble["score"] > 64
    intrusion = anomaly_of(server.accept(), *calls(*INTRUSION))
    assert (intrusion["severity"], intrusion["service"]) == ("high", server.name)
    assert intrusion["why"].endswith(", ".join(INTRUSION))


def test_a_number_for_high_score_is_only_a_threshold(new_server):
    server = new_server(profiles={"high_score": 60})
    assert anomaly_of(server.accept(), *calls(*TROUBLE))["severity"] == "high"
    server.daemon.set("profiles.high_score", 5000)
    assert anomaly_of(server.accept(), *calls(*INTRUSION))["severity"] == "low"


def test_a_signal_from_root_explains_a_burst_but_not_the_next_clients(ebph, new_server):
    server = new_server()
    server.process.send_signal(signal.SIGWINCH)
    reload = anomaly_of(server, *calls(*INTRUSION))
    assert (reload["severity"], reload["trigger"]) == ("low", "signal")
    server.process.send_signal(signal.SIGWINCH)
    assert anomaly_of(server.accept(), *calls(*INTRUSION))["severity"] == "high"


def test_a_failing_peer_explains_a_connection_where_no_footprint_does(new_server):
    healthy, troubled = new_server(**PAIRS_ALONE), new_server(**PAIRS_ALONE)
    sink = healthy.network.listen("127.0.0.1", 4444)
    assert anomaly_of(healthy.accept(), "connect", *sink.getsockname())["severity"] == "high"
    refused = anomaly_of(troubled.accept(), "connect", "127.0.0.1", 5432)
    assert (refused["severity"], refused["trigger"]) == ("low", "failing_peer")


def test_a_footprint_leaves_listing_and_chmod_to_the_pairs(new_server):
    server = new_server()
    page = server.home / "www/index.html"
    assert anomaly_of(server.accept(), "chmod", page.parent, "755")["severity"] == "low"
    server.rest()
    for harmless, suspect in [
        (("list", page.parent), ("list", "/usr/include")),
        (("chmod", page, "600"), ("chmod", page, "700")),
    ]:
        assert anomaly_of(server.accept(), *harmless)["severity"] == "low"
        assert anomaly_of(server.rest().accept(), *suspect)["severity"] == "high"
        server.rest()


def test_a_start_is_low_in_a_service_and_a_login_anywhere(ebph, new_program, cgroup, spawn):
    program = new_program()
    ebph.train(program, A)
    unit = cgroup / "shop.service"
    unit.mkdir()
    program.run(*UNUSED_CALLS[:30], preexec_fn=lambda: (unit / "cgroup.procs").write_text("0"))
    started = ebph.event("anomaly", exe=program, unit="shop.service")
    assert (started["severity"], started["trigger"]) == ("low", "start")
    numbers = " ".join(str(NUMBERS[name]) for name in UNUSED_CALLS[:30])
    spawn("su", "-s", "/bin/sh", "-c", f"{program} {numbers}; :").finish()
    assert ebph.event("anomaly", exe=program, trigger="login")["severity"] == "low"
    program.path.write_bytes(program.path.read_bytes() + b"\0")
    spawn("su", "-s", "/bin/sh", "-c", f"{program}; :").finish()
    is_personal = str(program).startswith("/tmp/")
    assert ebph.event("replaced", exe=program)["severity"] == ("low" if is_personal else "high")


def test_housekeeping_alone_is_low_in_any_program(ebph, program):
    ebph.train(program, CALM, CALM)
    program.run(CALM, "sched_yield", A, "madvise", A, "getrandom", CALM)
    event = ebph.event("anomaly", exe=program)
    assert (event["severity"], event["score"] >= 32) == ("low", True)


def test_what_a_server_starts_in_a_new_unit_is_no_request(ebph, new_server, new_program, cgroup):
    manager, program = new_server(**PAIRS_ALONE), new_program()
    ebph.train(program, A)
    (unit := cgroup / "shop.service").mkdir()
    numbers = " ".join(str(NUMBERS[name]) for name in UNUSED_CALLS[:30])
    script = f"echo 0 >{unit}/cgroup.procs; exec {program} {numbers}"
    manager.accept().do("run", "/bin/sh", "-c", script)
    assert ebph.event("anomaly", exe=program)["trigger"] == "start"


def test_clients_cause_no_probation_and_the_harmless_is_learned(ebph, new_server):
    server = new_server(profiles={"anomaly_limit": 0, "tolerize_limit": "never"})
    anomaly_of(server.accept(), *calls(*TROUBLE))
    anomaly_of(server.rest().accept(), *calls(*TROUBLE[::-1], *INTRUSION))
    for _ in range(100):
        server.accept()
    wait_for(lambda: (TROUBLE[1], TROUBLE[0], 1) in ebph.pairs(server.path, "test"))
    anomaly_of(server.rest().accept(), *calls("getpid", "getcpu"))
    wait_for(lambda: ("getcpu", "getpid", 1) in ebph.pairs(server.path, "test"))
    known = ebph.pairs(server.path, "test")
    assert (TROUBLE[0], TROUBLE[1], 1) not in known
    assert not {call for call, _, _ in known} & set(INTRUSION)
    assert ebph.profile(server.path)["status"] == "normal"


def test_a_spike_writes_few_tolerize_limit_events(ebph, program):
    ebph.train(program, CALM)
    program.run(f"repeat 100 {{ {' '.join(UNUSED_CALLS[1:20])} {CALM} }}")
    ebph.event("anomaly", exe=program)
    assert len(ebph.events("tolerize_limit", exe=program)) == 3


def test_a_probation_responds_and_ends_without_what_was_high(own_daemon, program):
    ebph = own_daemon()
    limits = {"anomaly_limit": 0, "tolerize_limit": "never", "min_stable_calls": 5000}
    ebph.write_config(profiles=limits | {"normal_wait": "forever"})
    ebph.start().train(program, CALM)
    program.run(CALM, B, CALM)
    assert ebph.event("anomaly_limit", exe=program)["severity"] == "low"
    attack = (CALM, *UNUSED_CALLS[10:20], CALM)
    program.run(*attack)
    ebph.event("anomaly", exe=program, severity="high")

    ebph.set("response.delay_factor", 100000)
    held = program.start(CALM, UNUSED_CALLS[30])
    wait_for(lambda: is_stopped(held.pid))
    held.end()
    ebph.write_config(profiles=limits | {"normal_wait": "100ms"})
    ebph.restart_cold()
    program.run(f"repeat 100 {{ {CALM} }}")
    ebph.event("normal", exe=str(program))
    wait_for(lambda: len(ebph.events("normal", exe=program)) == 2)
    normal = {call for call, _, _ in ebph.pairs(program, "test")}
    assert B in normal and not normal & set(UNUSED_CALLS[10:20])


def test_what_a_high_request_taught_a_training_profile_is_taken_back(ebph, new_server):
    server = new_server()
    ebph.tolerize(exe=server.path)
    server.accept().do(*calls(*UNUSED_CALLS[10:13])).rest()
    server.accept().do(*calls(*INTRUSION)).do("raw")

    def trained():
        return {call for call, _, _ in ebph.pairs(server.path)}

    wait_for(lambda: not trained() & set(INTRUSION), "the pairs to go")
    assert trained() >= set(UNUSED_CALLS[10:13])
