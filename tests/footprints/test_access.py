"""What the kernel sees of each kind of access, however the call was made."""

import errno
import os
import platform
import subprocess
import time

import pytest

from tests.support.harness import IN_GUEST

NOBODY = 65534


def records(actor):
    actor.news()
    return actor.daemon.status()["access_records"]


def test_the_cheapest_hooks_that_the_kernel_has_are_used(ebph):
    hooks = ebph.status()["footprint_hooks"]
    assert hooks == "fentry" if IN_GUEST else hooks in ("fentry", "tracepoints")


def test_a_known_access_never_reaches_the_daemon(shop):
    before = records(shop)
    for number in range(20):
        shop.do("read", shop.file(f"www/page{number}.html")).do(
            "read", shop.file(f"app/{number}.php")
        )
        shop.do("write", shop.home / f"log/{number}.log")
    shop.do("connect", "127.0.0.1", 5432)
    assert records(shop) == before


@pytest.mark.parametrize("verb", ["read", "openat2", "uring", "read32"])
def test_a_key_is_reported_by_its_path_whatever_call_reads_it(shop, verb):
    key = shop.file(".ssh/id_ed25519")
    assert ("read", str(key), "high") in shop.verdicts(verb, key)


@pytest.mark.parametrize("verb", ["read", "openat2", "uring", "read32"])
def test_the_file_that_was_really_opened_is_judged(shop, verb):
    key = shop.file("config/.env")
    (link := shop.home / "www/logo.png").symlink_to(key)
    # The kernel has no cached answer for a link whose time of access it has yet to update.
    os.utime(link, (time.time() + 60, 0), follow_symlinks=False)
    shop.do("chdir", shop.home / "www")
    assert ("read", str(key), "high") in shop.verdicts(verb, "logo.png")


def test_an_event_has_the_path_as_it_was_given_too(shop):
    notes = shop.file("private/notes.txt")
    event = shop.alarm("read", given := f"{shop.home}/www/../private/notes.txt")
    assert (event["target"], event["given"], event["danger"]) == (str(notes), given, "far_read")
    assert (event["pid"], event["exe"], event["refused"]) == (shop.pid, shop.name, False)


def test_a_key_in_a_known_folder_is_not_covered_by_it(shop):
    for name in ("www/.env", "www/server.key", "www/id_rsa.bak"):
        assert shop.alarm("read", shop.file(name))["danger"] == "secret"
    assert shop.verdicts("read", shop.file("www/id_rsa.pub")) == []


def test_a_file_that_was_known_is_judged_anew_after_a_rename(shop):
    page = shop.file("www/page.html")
    assert shop.verdicts("read", page) == []
    key = page.rename(page.with_name("tls.key"))
    assert shop.verdicts("read", key) == [("read", str(key), "high")]


def test_an_open_that_is_refused_counts_and_one_of_no_file_does_not(shop):
    locked = shop.file("other/locked.txt", 0o600)
    shop.do("setuid", NOBODY)
    assert shop.verdicts("read", shop.home / "other/missing.txt") == []
    event = shop.alarm("read", locked)
    assert (event["target"], event["refused"]) == (str(locked), True)
    assert "was refused when it tried to read" in event["why"]
    assert shop.attempt("read", locked) == errno.EACCES


def test_a_path_is_as_the_service_sees_it_in_its_chroot(shop):
    shop.file("etc/shadow")
    shop.do("chroot", shop.home)
    assert shop.alarm("read", "/etc/shadow")["target"] == "/etc/shadow"


def test_a_path_goes_on_across_a_mount(shop, mount):
    key = mount(shop.home / "disk", "-t", "tmpfs", "tmpfs") / "id_rsa"
    key.touch()
    assert shop.alarm("read", key)["target"] == str(key)
    subprocess.run(["umount", key.parent], check=True)


def test_a_key_at_the_end_of_a_very_deep_path_is_still_a_key(shop):
    key = shop.file("www/" + "d/" * 200 + "id_rsa")
    assert shop.alarm("read", key)["target"].endswith("/d/d/id_rsa")


def test_the_environment_of_any_process_is_one_secret(shop):
    assert shop.alarm("read", f"/proc/{os.getpid()}/environ")["target"] == "/proc/N/environ"


def test_accounts_are_a_secret_only_by_a_path_that_a_client_could_have_chosen(shop):
    assert shop.verdicts("accounts") == [("read", "/etc/passwd", "low")]
    assert shop.verdicts("accounts") == []
    assert shop.alarm("read", "/etc/passwd")["danger"] == "secret"


@pytest.mark.parametrize("verb", ["rename", "link", "symlink"])
def test_a_new_name_is_a_write(shop, verb):
    shell = shop.home / "app/shell.php"
    event = shop.alarm(verb, shop.file("log/upload.log"), shell)
    assert (event["action"], event["target"], event["danger"]) == ("write", str(shell), "code")


@pytest.mark.parametrize("verb", ["link", "symlink"])
def test_a_link_to_a_secret_is_reported(shop, verb):
    key = shop.file(".aws/credentials")
    event = shop.alarm(verb, key, shop.home / "log/harmless.log")
    assert f"made a link to {key}" in event["why"]


def test_emptying_a_file_by_opening_it_to_read_is_a_write(shop):
    code = shop.file("app/index.php", text="<?php")
    assert shop.do("read", code).alarm("empty", code)["action"] == "write"


def test_deleting_and_making_a_folder_are_writes(shop):
    assert "removed" in shop.alarm("unlink", shop.home / "app/index.php")["why"]
    assert shop.alarm("mkdir", shop.home / ".ssh")["danger"] == "persistence"


def test_a_program_is_known_by_its_real_path_and_a_script_by_its_own(shop):
    assert shop.alarm("run", "/bin/true")["target"] == os.path.realpath("/bin/true")
    script = shop.file("bin/job", 0o755, "#!/bin/sh\n")
    assert shop.alarm("run", script)["target"] == str(script)


def test_a_script_or_program_is_seen_behind_its_interpreter_or_the_loader(actor):
    loader = {"x86_64": "/lib64/ld-linux-x86-64.so.2", "aarch64": "/lib/ld-linux-aarch64.so.1"}
    loader = loader[platform.machine()]
    actor.start().serve().do("run", "/bin/sh", actor.file("bin/usual.sh"))
    actor.do("run", loader, "/bin/true").normalize()
    other = actor.file("bin/other.sh")
    assert ("exec", str(other), "high") in actor.verdicts("run", "/bin/sh", other)
    assert ("exec", "/usr/bin/id", "high") in actor.verdicts("run", loader, "/usr/bin/id")


def test_a_script_whose_path_is_too_long_to_follow_is_not_taken_for_missing(actor):
    actor.start().serve().do("run", "/bin/sh", usual := actor.file("bin/usual.sh")).normalize()
    # The last name has never been looked up, so the kernel does not have the answer at hand.
    (link := usual.with_name("far")).symlink_to("../bin/" * 200 + "/../../../../../../proc/0/x")
    assert ("exec", str(link), "high") in actor.verdicts("run", "/bin/sh", link)


def test_what_a_child_does_is_charged_to_the_service(actor):
    actor.start().serve().do("run", "/bin/cat", actor.file("www/index.html")).normalize()
    event = actor.alarm("run", "/bin/cat", key := actor.file(".ssh/id_rsa"))
    assert (event["comm"], event["target"]) == ("cat", str(key))
    assert event["parents"][0]["pid"] == actor.pid


@pytest.mark.parametrize(
    ("step", "action", "target"),
    [
        (("connect", "127.0.0.1", 4444), "connect", "tcp 127.0.0.1:4444"),
        (("connect", "::1", 4444), "connect", "tcp [::1]:4444"),
        (("udp", "127.0.0.1", 4444), "connect", "udp 127.0.0.1:4444"),
        (("sendmsg", "127.0.0.1", 4444), "connect", "udp 127.0.0.1:4444"),
        (("listen", 4444), "listen", "tcp 127.0.0.1:4444"),
        (("ptrace",), "privilege", "ptrace"),
        (("raw",), "privilege", "raw_socket"),
        (("chmod", "log/access.log", 4755), "privilege", "setuid_bit"),
    ],
)
def test_a_new_port_or_privilege_is_high(shop, step, action, target):
    assert shop.verdicts(*step) == [(action, target, "high")]


def test_a_unix_socket_is_known_by_its_path(shop):
    place = shop.home / "docker.sock"
    assert shop.alarm("unix", place)["target"] == f"unix:{place}"


def test_becoming_root_is_a_privilege(shop):
    assert shop.verdicts("setuid", NOBODY) == []
    assert shop.verdicts("setuid", 0) == [("privilege", "root", "high")]


def test_a_hostile_name_stays_text(shop):
    name = "\x1b[2J\r\u202e[bold]" + os.fsdecode(b"\xff") + ".key"
    event = shop.alarm("read", shop.file(name))
    assert "[bold]" in event["target"]
    shop.daemon.accept(event["id"])
    assert shop.verdicts("read", shop.home / name) == []
    shown = [
        shop.daemon.on_terminal("ebph-admin", "footprint", "--service", shop.name),
        shop.daemon.on_terminal("ebph-admin", "explain", event["id"]),
        shop.daemon.paths.log.read_text(),
    ]
    for text in shown:
        assert "[bold]" in text
        assert "\x1b[2J" not in text
        assert "\u202e" not in text


def test_a_common_folder_name_does_not_send_known_files_to_the_daemon(shop):
    shop.do("read", shop.file("www/private/first.pdf"))
    before = records(shop)
    shop.do("read", shop.file("www/private/config"))
    assert records(shop) == before


def test_a_user_namespace_is_a_privilege(shop):
    assert shop.verdicts("namespace") == [("privilege", "user_namespace", "high")]
