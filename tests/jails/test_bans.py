"""Jails' bans in XDP, between namespaces."""

import os
import socket
import subprocess
import time

import pytest

import ebph
from tests.support.harness import PATIENCE, REPOSITORY, wait_for
from tests.support.jails import Jail, fail
from tests.support.network import FAR, HOST, OTHER, PEER


def jail_at(wall, tmp_path, **fields):
    jail = Jail(wall.daemon, tmp_path, **{"maxretry": 1} | fields)
    wall.configure(jails=jail.section)
    return jail


@pytest.mark.parametrize("version", [4, 6])
def test_a_ban_covers_its_jails_ports_and_no_others(wall, tmp_path, version):
    web = Jail(wall.daemon, tmp_path, maxretry=1, ports=["http", "8000-8010"], protocol="tcp")
    every = Jail(wall.daemon, tmp_path, maxretry=1)
    wall.configure(jails=web.section | every.section)
    web.write(fail(FAR[version]))
    web.ban()
    knocks = [(80, "tcp"), (8010, "tcp"), (8011, "tcp"), (80, "udp")]
    assert [wall.reaches(FAR[version], *knock) for knock in knocks] == [False, False, True, True]
    assert wall.reaches(PEER[version], 80, "tcp")
    every.write(fail(FAR[version]))
    every.ban()
    assert not wall.reaches(FAR[version], 80, "udp")
    assert (web.status()["dropped"], every.status()["dropped"] > 0) == (2, True)
    wall.daemon.unblock(FAR[version])
    assert wall.reaches(FAR[version], 80, "tcp")


def test_a_neighbour_in_the_hosts_own_prefix_is_banned_alone(wall, tmp_path):
    jail = jail_at(wall, tmp_path, ports=9)
    jail.write(fail(OTHER[6]), fail(HOST[6]), fail(PEER[6]))
    jail.ban()
    assert jail.banned() == [PEER[6]]
    assert (wall.reaches(PEER[6], 9), wall.reaches(OTHER[6], 9)) == (False, True)


def test_a_subnet_from_the_log(wall, tmp_path):
    jail = jail_at(wall, tmp_path, filter=None, regex="^bad <SUBNET>$")
    jail.write(b"bad 198.51.100.130/25\n")
    assert jail.ban()["address"] == "198.51.100.128/25"
    assert not wall.reaches(FAR[4])


def test_bans_hold_while_the_daemon_is_dead_and_after_a_cold_start(site, tmp_path):
    jail = Jail(site.daemon, tmp_path, maxretry=1)
    site.start(jails=jail.section)
    jail.write(fail(PEER[4]))
    wait_for(jail.banned)
    site.daemon.crash()
    receiver = site.host.socket(HOST[4])
    for source in (PEER[4], FAR[4]):
        site.peer.socket(source).sendto(b"knock", receiver.getsockname())
    assert receiver.recvfrom(9)[1][0] == FAR[4]
    site.ebphd("stop").ebphd("start")
    assert not site.reaches(PEER[4])
    site.configure()
    assert site.reaches(PEER[4])


@pytest.mark.host_only
def test_the_example_server_gets_a_client_banned(wall, tmp_path, spawn):
    library, example = os.path.dirname(ebph.__file__), tmp_path / "example"
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{REPOSITORY}/libebph", f"-L{library}", "-lebph"]
    source = REPOSITORY / "libebph/example.c"
    subprocess.run(["cc", source, "-o", example, *flags, f"-Wl,-rpath,{library}"], check=True)
    wall.configure(jails={"example": {"reports": True, "maxretry": 3, "ports": 7000}})
    with wall.host.entered():
        server = spawn(example, env={"EBPH_ROOT": str(wall.daemon.paths.root)})
    assert server.stdout.readline() == b"listening\n"
    rude, polite = wall.peer.socket(FAR[4]), wall.peer.socket(PEER[4])
    for _ in range(3):
        rude.sendto(b"junk", (HOST[4], 7000))
    wall.daemon.event("ban", jail="example", address=FAR[4])
    for client in (rude, polite):
        client.sendto(b"ping", (HOST[4], 7000))
    assert (polite.recv(9), wall.daemon.jails()[0]["dropped"]) == (b"pong", 1)


@pytest.mark.host_only
def test_wrong_passwords_to_a_real_sshd(wall, tmp_path, spawn):
    """The daemon's syslog socket stands in for /dev/log, in a mount namespace of sshd's own."""
    wall.configure(
        jails={"sshd": {"filter": "sshd", "syslog": True, "maxretry": 3, "bantime": "3s"}}
    )
    key, askpass = tmp_path / "key", tmp_path / "askpass"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    askpass.write_text("#!/bin/sh\necho wrong\n")
    askpass.chmod(0o755)
    script = f"""mount -t tmpfs tmpfs /run && mkdir /run/sshd
        mount -t tmpfs tmpfs /dev && mknod -m 666 /dev/null c 1 3 && mknod /dev/urandom c 1 9
        ln -s {wall.daemon.paths.syslog_socket} /dev/log
        exec /usr/sbin/sshd -D -f /dev/null -h {key} -o UsePAM=no -o PidFile=none"""
    with wall.host.entered():
        spawn("unshare", "--mount", "sh", "-ec", script)

    def greets(source):
        with wall.peer.socket(source, socket.SOCK_STREAM) as client:
            client.settimeout(0.3)
            return not client.connect_ex((HOST[4], 22)) and client.recv(4) == b"SSH-"

    wait_for(lambda: greets(PEER[4]))
    options = [
        "StrictHostKeyChecking=no",
        "UserKnownHostsFile=/dev/null",
        "PubkeyAuthentication=no",
    ]
    ssh = ["ssh", "-F", "/dev/null", "-b", PEER[4], *(f"-o{each}" for each in options), HOST[4]]
    with wall.peer.entered():
        spawn(*ssh, env={"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"})
    ban = wall.daemon.event("ban", jail="sshd", address=PEER[4])
    began = time.monotonic()
    assert [line.count("Failed password for root") for line in ban["lines"]] == [1, 1, 1]
    assert (greets(PEER[4]), greets(FAR[4])) == (False, True)
    wait_for(lambda: greets(PEER[4]))
    assert 2 < time.monotonic() - began < PATIENCE
    assert wall.daemon.jails()[0]["dropped"] > 0
