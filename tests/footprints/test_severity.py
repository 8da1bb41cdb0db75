"""What is learned, what is low and what is high."""

import os
import shutil
import signal
import time
from socket import SOCK_STREAM

import pytest

from tests.support.harness import wait_for


def test_ordinary_novelty_is_low_once_and_then_known(shop):
    page = shop.file("www/blog/first.html")
    assert shop.verdicts("read", page) == [("read", str(page), "low")]
    assert shop.verdicts("read", shop.file("www/blog/second.html")) == []


def test_a_new_program_is_said_in_a_sentence(actor):
    actor.start().serve()
    for _ in range(12):
        actor.do("run", "/usr/bin/true")
    event = actor.normalize().alarm("run", "/usr/bin/id")
    assert (
        event["why"] == f"{actor.name} ran /usr/bin/id, which it never has in 12 runs of 2 programs"
    )
    assert f"WARNING: {event['why']}" in actor.daemon.paths.log.read_text()


def test_what_was_high_is_never_learned_even_in_training(shop):
    key = shop.file(".ssh/id_rsa")
    shop.alarm("read", key)
    shop.daemon.tolerize(service=shop.name)
    time.sleep(0.1)  # The kernel sends quick repeats only once.
    shop.alarm("read", key)
    assert shop.footprint()["never_learned"] == [{"action": "read", "target": str(key)}]
    assert str(key) not in shop.known("read")


def test_what_a_high_program_does_is_not_learned(shop):
    known = shop.do("read", "/dev/null").known("read")
    event = shop.alarm("run", "/usr/bin/cat", shop.file("www/blog/first.html"))
    assert (event["action"], shop.known("read")) == ("exec", known)


def test_a_folder_that_is_read_only_at_the_start_is_not_for_clients(actor):
    actor.start().listen().do("read", actor.file("package.json")).do(
        "read", actor.file("conf/db.yml")
    )
    actor.accept().do("read", actor.file("www/index.html")).normalize()
    assert actor.alarm("read", f"{actor.home}/www/../conf/db.yml")["danger"] == "far_read"
    assert actor.alarm("read", actor.file("private/notes.txt"))["danger"] == "far_read"
    for name in ("conf/errors.yml", "node_modules/a/package.json", "views/500.ejs", "www/a/b.txt"):
        assert actor.verdicts("read", file := actor.file(name)) == [("read", str(file), "low")]


@pytest.mark.parametrize(("old", "new"), [("releases/41", "releases/42"), ("blue", "green")])
def test_a_new_release_is_as_near_as_the_last(actor, old, new):
    actor.start().serve().do("read", actor.file(f"{old}/texts/en.json")).normalize()
    texts = actor.file(f"{new}/texts/en.json")
    assert actor.verdicts("read", texts) == [("read", str(texts), "low")]


def test_a_sensitive_file_is_learned_exactly(actor):
    actor.start().serve().do("read", own := actor.file("tls/site.key")).normalize()
    assert actor.verdicts("read", own) == []
    assert actor.alarm("read", actor.file("tls/other.key"))["danger"] == "secret"


def test_a_key_that_is_read_at_the_start_is_not_for_clients(actor):
    key = actor.file("tls/site.key")
    actor.start().listen().do("read", key).accept().normalize()
    assert "for a client" in actor.alarm("read", key)["why"]


def test_a_reload_may_read_the_services_own_key_again(actor):
    key = actor.file("tls/site.key")
    actor.start().listen().do("read", key).accept().normalize()
    actor.process.send_signal(signal.SIGWINCH)
    assert actor.verdicts("read", key) == [("read", str(key), "low")]
    actor.alarm("read", actor.file(".ssh/id_rsa"))


def test_a_workers_signal_to_its_master_is_no_reload(actor):
    key = actor.file("tls/site.key")
    actor.start().listen().do("read", key).do("fork").do("nudge").do("exit").accept().normalize()
    actor.alarm("read", key)


def test_users_add_to_the_sensitive_files(shop):
    settings = shop.file("www/private/settings.json")
    shop.verdicts("read", settings)
    assert shop.verdicts("read", settings) == []
    shop.daemon.configure(footprints={"sensitive": [f"{settings.parent}/*"]})
    assert shop.alarm("read", settings)["danger"] == "secret"


@pytest.mark.parametrize("danger", ["own_file", "memfd", "socket_shell", "persistence"])
def test_some_things_are_high_from_the_first_second(actor, danger):
    actor.network.listen("127.0.0.1", 4444)
    actor.file(".ssh/known")
    actor.start().serve().do("copy", "/bin/true", dropped := actor.home / "dropped")
    step = {
        "own_file": ("run", dropped),
        "memfd": ("memfd", "/bin/true"),
        "socket_shell": ("shell", 4444),
        "persistence": ("write", actor.home / ".ssh/authorized_keys"),
    }[danger]
    assert actor.alarm(*step)["danger"] == danger.replace("memfd", "own_file")
    assert actor.row()["status"] == "training"


def test_all_else_is_learned_in_silence_during_training(actor):
    actor.start().serve().do("run", "/usr/bin/id").do("read", actor.file("config/.env")).do("raw")
    assert actor.news() == []
    assert "/usr/bin/id" in actor.known("exec")


def test_learning_lasts_for_so_much_activity_and_not_while_idle(actor):
    actor.daemon.configure(footprints={"learning_time": "2s"})
    page = actor.file("www/index.html")
    actor.start().serve()
    time.sleep(3)
    assert actor.row()["progress"] < 0.5
    wait_for(lambda: actor.do("read", page).row()["status"] == "normal", "the end of learning")
    actor.daemon.event("service_normal", service=actor.name)


def test_a_service_that_keeps_meeting_new_programs_is_not_judged_on_them(actor):
    actor.daemon.configure(footprints={"learning_time": "4s"})
    page = actor.file("www/index.html")
    tools = (actor.file(f"tools/{'x' * size}", 0o755, "#!/bin/sh\n") for size in range(1, 250))
    actor.start().serve()
    while actor.do("read", page).row()["status"] != "normal":
        actor.do("run", next(tools))
        time.sleep(0.2)
    assert actor.verdicts("run", "/usr/bin/true") == [("exec", "/usr/bin/true", "low")]
    assert actor.footprint()["not_judged"] == ["program"]
    assert actor.alarm("raw")["danger"] == "privilege"


def test_trust_reopens_learning_but_not_for_secrets(shop):
    shop.daemon.trust(service=shop.name)
    assert shop.row()["status"] == "probation"
    assert ("exec", "/usr/bin/true", "low") in shop.verdicts("run", "/usr/bin/true")
    shop.alarm("read", shop.file(".ssh/id_rsa"))


def test_public_addresses_are_known_by_their_port_once_there_are_several(shop):
    shop.network.ip("route add local 198.51.100.0/24 dev lo", "route add local 10.0.0.0/8 dev lo")
    shop.daemon.tolerize(service=shop.name)
    for last in (1, 2, 3):
        shop.attempt("connect", f"198.51.100.{last}", 443)
    shop.normalize()
    assert "tcp *:443" in shop.known("connect")
    assert shop.verdicts("connect", "198.51.100.99", 443) == []
    shop.alarm("connect", "198.51.100.99", 22)


def test_random_names_and_many_folders_become_few_entries(actor):
    actor.file("cache/keep")
    actor.start().serve()
    for _ in range(10):
        actor.do("many", f"{actor.home}/cache/%x/%d.tmp", 5).news()
    assert len(actor.known("write")) <= 4
    assert actor.normalize().verdicts("many", f"{actor.home}/cache/%x/%d.tmp", 50) == []
    actor.alarm("write", actor.home / "cache/shell.php")


def test_asking_for_clients_is_no_activity_until_one_comes(actor):
    actor.daemon.configure(footprints={"learning_time": "1s"})
    actor.start().listen()
    for _ in range(20):
        actor.do("accept")
        time.sleep(0.1)
    assert actor.row()["progress"] < 0.5
    wait_for(lambda: actor.accept().row()["status"] == "normal", "the end of learning")


def test_code_that_is_read_at_the_start_is_not_for_a_traversal(actor):
    settings = actor.file("settings.py")
    actor.start().listen().do("read", settings).accept().do("read", actor.file("www/index.html"))
    assert actor.normalize().alarm("read", "www/../settings.py")["target"] == str(settings)
    lazy = actor.file("errors.py")
    actor.file("tools/run.py")
    assert actor.verdicts("read", "tools/../errors.py") == [("read", str(lazy), "low")]


def test_a_renewed_key_is_as_known_as_the_last(actor):
    actor.start().serve().do("read", actor.file("tls/privkey1.pem")).normalize()
    renewed = actor.file("tls/privkey2.pem")
    assert actor.verdicts("read", renewed) == [("read", str(renewed), "low")]


def test_no_folder_of_uploads_covers_a_web_servers_settings(actor):
    actor.start().serve().file("uploads/keep")
    for suffix in ("jpg", "png", "gif", "pdf", "txt", "webp"):
        actor.do("write", f"uploads/a.{suffix}")
    assert actor.normalize().known("write") == {f"{actor.home}/uploads/*"}
    assert actor.alarm("write", "uploads/.htaccess")["danger"] == "code"


def test_known_hosts_gives_no_persistence(actor):
    known_hosts = actor.file(".ssh/known_hosts")
    assert actor.start().serve().verdicts("write", known_hosts) == []


def test_adoption_does_not_learn_what_was_high(shop):
    shop.alarm("listen", 4444)
    shop.daemon.tolerize(service=shop.name)
    shop.daemon.off()
    shop.daemon.on()
    assert shop.known("listen") == {"tcp 127.0.0.1:8000"}


def test_its_own_temporary_files_do_not_open_all_of_tmp(actor):
    actor.file("tmp/dump.sql")
    actor.start().serve().do("chroot", actor.home)
    actor.do("write", "/tmp/phpAb3dEf").do("read", "/tmp/phpAb3dEf").normalize()
    assert actor.verdicts("write", "/tmp/.Sem.BdKBmZ") == []
    assert actor.alarm("read", "/tmp/dump.sql")["danger"] == "far_read"


def test_a_file_beside_code_is_high_even_if_that_code_was_never_read(actor):
    actor.file("app/shop.py")
    actor.start().serve().do("mkdir", "app/__pycache__").normalize()
    assert actor.alarm("write", "app/payload")["danger"] == "code"


def test_a_refusal_of_its_own_log_is_low(shop):
    shop.do("setuid", 65534)
    assert shop.verdicts("write", "log/access.log")[0][2] == "low"


def test_a_reload_may_run_again_what_the_start_ran(actor):
    actor.start().listen().do("run", "/usr/bin/true").accept().normalize()
    actor.process.send_signal(signal.SIGWINCH)
    assert actor.verdicts("run", "/usr/bin/true") == [("exec", "/usr/bin/true", "low")]
    actor.alarm("raw")


CLUSTER = """
const cluster = require("cluster"), fs = require("fs");
if (cluster.isPrimary) {
  cluster.on("exit", () => cluster.fork()).fork();
} else {
  fs.readFileSync(".env");
  require("net").createServer((client) => client.on("data", (order) => {
    eval(String(order));
    client.end(String(process.pid));
  })).listen(8000, "127.0.0.1", () => console.log("ready"));
}
"""


@pytest.mark.host_only
def test_a_cluster_replaces_its_workers_and_their_clients_still_count(actor):
    def ask(order):
        with actor.network.socket("127.0.0.1", SOCK_STREAM) as client:
            client.connect(("127.0.0.1", 8000))
            client.send(order.encode())
            client.recv(20)
        return [each["target"] for each in actor.news() if each["severity"] == "high"]

    secret, page = actor.file(".env"), f"fs.readFileSync('{actor.file('www/index.html')}')"
    actor.name = str(actor.file("app.js", text=CLUSTER))
    ready = actor.start(["node", "app.js"]).process.stdout.readline
    assert ready() == b"ready\n"
    assert len(wait_for(actor.row, "the cluster")["pids"]) == 2
    assert ask(page) == []
    assert f"{actor.home}/www/*" in actor.normalize().known("read")
    for _ in range(2):
        assert (ask("process.exit()"), ready(), ask(page)) == ([], b"ready\n", [])
    assert ask("fs.readFileSync('.env')") == [str(secret)]
    injected = "require('child_process').spawnSync(process.execPath, ['-e', '0'])"
    assert ask(injected) == [os.path.realpath(shutil.which("node"))]
