"""Nothing cuts off the administrator, or the host from its network."""

import json
import os
import resource
import shutil

import pytest

from ebph.client import RequestError
from tests.support.harness import SCRIPTS, wait_for
from tests.support.network import FAR, HOST, OTHER, PEER


def over_ssh(client):
    server = HOST[6 if ":" in client else 4]
    return {"env": os.environ | {"SSH_CONNECTION": f"{client} 50000 {server} 22"}}


@pytest.mark.parametrize(("version", "prefix"), [(4, "198.51.100.0/24"), (6, "2001:db8::/32")])
def test_blocking_ones_own_ssh_client_needs_force(wall, version, prefix):
    session = over_ssh(FAR[version])
    refused = wall.daemon.admin("block", "203.0.113.9", prefix, check=False, **session)
    assert refused.returncode == 1
    assert FAR[version] in refused.stderr and "--force" in refused.stderr
    assert wall.daemon.lists() == []
    wall.daemon.admin("block", prefix, "--force", **session)
    assert not wall.reaches(FAR[version])


def test_the_ssh_client_is_found_through_sudo(wall, spawn):
    admin = f"{SCRIPTS}/ebph-admin --root {wall.daemon.paths.root}"
    shell = spawn("sh", "-c", f"env -i {admin} block {FAR[4]} 2>&1; echo $?", **over_ssh(FAR[4]))
    assert shell.stdout.read().decode().endswith("add --force\n1\n")


def test_taking_back_the_allow_that_keeps_one_in_needs_force(wall):
    wall.daemon.allow(FAR[4])
    wall.configure(policy="drop")
    assert (
        "--force" in wall.daemon.admin("disallow", FAR[4], check=False, **over_ssh(FAR[4])).stderr
    )
    assert wall.reaches(FAR[4])
    wall.daemon.admin("disallow", FAR[4], "--force", **over_ssh(FAR[4]))
    assert not wall.reaches(FAR[4])


def test_nothing_automatic_bans_what_the_host_needs(wall):
    (wall.daemon.paths.root / "etc/resolv.conf").write_text("nameserver 203.0.113.53 # ours\n")
    wall.configure(never_ban=["203.0.113.128/25"])
    vital = {
        **dict.fromkeys([*HOST.values(), "10.77.0.0/31"], "an address of this host"),
        **dict.fromkeys(OTHER.values(), "a gateway"),
        "203.0.113.53": "a resolver",
        "203.0.113.200": "never_ban",
    }
    for address, kind in vital.items():
        with pytest.raises(RequestError, match=kind):
            wall.daemon.block(FAR[4], address, automatic=True)
    assert wall.daemon.lists() == []
    assert "a gateway" in wall.daemon.why(OTHER[4])["never_banned"]

    wall.daemon.block(PEER[4], automatic=True)
    before = wall.status()["dropped"]["ban"]
    assert not wall.reaches(PEER[4])
    assert wall.status()["dropped"]["ban"] == before + 1
    assert "a gateway" in wall.daemon.block(OTHER[4])["warnings"][0]
    assert not wall.reaches(OTHER[4])


def test_an_automatic_ban_never_shortens_a_block(wall):
    (manual,) = wall.daemon.block(FAR[4], reason="for good")["entries"]
    assert wall.daemon.block(FAR[4], duration="1s", automatic=True)["entries"] == [manual]


@pytest.mark.parametrize("key", ["block", "block_files"])
def test_a_list_spares_the_hosts_network_and_the_ssh_client(wall, tmp_path, key):
    wall.peer.ip("address replace 10.1.2.3/32 dev wan0", "address replace 198.51.100.8/32 dev wan0")
    entries = ["10.0.0.0/8", "fc00::/7", "198.51.100.0/24"]
    (tmp_path / "list").write_text("\n".join(entries))
    wall.write_config(**{key: entries if key == "block" else [tmp_path / "list"]})
    warnings = wall.daemon.admin("reload", **over_ssh(FAR[4])).stderr
    for spared in ("10.77.0.0/24, which is a network", "fd77::/64", f"{FAR[4]}, which is an SSH"):
        assert f"covers {spared}" in warnings
    assert all(map(wall.reaches, [PEER[4], PEER[6], FAR[4]]))
    assert not any(map(wall.reaches, ["10.1.2.3", "198.51.100.8"]))
    explanation = wall.daemon.why(PEER[4])
    assert (explanation["verdict"], explanation["spared"]) == ("none", "a network of this host")


def test_a_file_may_name_a_neighbour_but_not_the_gateway(wall, tmp_path):
    (tmp_path / "list").write_text(f"{PEER[4]}\n{OTHER[4]}\n{FAR[4]}\n")
    warnings = wall.configure(block_files=[tmp_path / "list"], never_ban=[FAR[4]])
    assert len(warnings) == 2
    assert [wall.reaches(each[4]) for each in (PEER, OTHER, FAR)] == [False, True, True]


def test_what_is_spared_follows_the_hosts_addresses(wall, tmp_path):
    (tmp_path / "list").write_text("198.51.0.0/16")
    wall.configure(block_files=[tmp_path / "list"])
    (tmp_path / "list").write_text("203.0.113.1")  # which only a reload may read
    wall.host.ip("address add 198.51.100.1/24 dev wan0")
    wait_for(lambda: wall.reaches(FAR[4]))
    wall.host.ip("address delete 198.51.100.1/24 dev wan0")
    wait_for(lambda: not wall.reaches(FAR[4]))


def test_a_reload_from_cron_spares_whoever_is_really_logged_in(wall, tmp_path, spawn):
    _, theirs = wall.connect(4)
    real = f"{PEER[4]} {theirs.getsockname()[1]} {HOST[4]} {theirs.getpeername()[1]}"
    shutil.copy(shutil.which("sh"), tmp_path / "sshd")
    tmp_path.chmod(0o755)
    _, other = wall.connect(6)
    forged = f"{PEER[6]} {other.getsockname()[1]} {HOST[6]} {other.getpeername()[1]}"
    for connection, user in ((real, 0), (f"{FAR[4]} 1 {HOST[4]} 22", 0), (forged, 65534)):
        shell = f"SSH_CONNECTION='{connection}' /bin/sh -c 'echo; read _'; :"
        spawn("./sshd", "-c", shell, user=user, cwd=tmp_path).stdout.readline()
    (tmp_path / "list").write_text(f"{PEER[4]}\n{FAR[4]}\n{PEER[6]}\n")
    wall.configure(block_files=[tmp_path / "list"])
    assert wall.reaches(PEER[4])
    assert not wall.reaches(FAR[4]) and not wall.reaches(PEER[6])


def test_rules_that_would_refuse_the_next_login_are_warned_of(wall):
    def warnings(**section):
        wall.write_config(**section)
        return json.loads(wall.daemon.admin("reload", "--json", **over_ssh(FAR[4])).stdout)[
            "warnings"
        ]

    assert "the policy drops new SSH connections from" in warnings(policy="drop")[0]
    assert "rule 1 drops new SSH" in warnings(rules=[{"action": "drop", "dport": "1-99"}])[0]
    assert "flags: syn" in warnings(rules=[{"action": "limit", "dport": 22, "rate": "5/m"}])[0]
    assert not warnings(policy="drop", rules=[{"action": "pass", "proto": "tcp", "dport": 22}])


def test_an_unconfirmed_reload_is_rolled_back_with_its_list_files(wall, tmp_path):
    (tmp_path / "list").write_text(FAR[4])
    wall.configure(block_files=[tmp_path / "list"])
    (tmp_path / "list").write_text(PEER[4])
    wall.write_config(block_files=[tmp_path / "list"], rules=[{"action": "drop", "dport": 22}])
    assert "ebph-admin confirm" in wall.daemon.admin("reload", "--confirm-within", "1h").stdout
    assert not wall.reaches(PEER[4]) and not wall.reaches(FAR[4], 22)
    wall.daemon.reload()
    assert wall.daemon.status()["confirm_by"], "a plain reload confirms nothing"

    wall.daemon.reload(confirm_within="100ms")
    wall.daemon.event("rollback")
    assert wall.reaches(PEER[4], 22) and not wall.reaches(FAR[4])
    assert wall.daemon.get("firewall.rules") == []
    assert "rolled back" in wall.daemon.admin("confirm", check=False).stderr


def test_only_a_confirmed_reload_outlasts_a_crash(site):
    site.start(block=[FAR[4]])
    site.write_config(policy="drop")
    site.daemon.reload(confirm_within="1h")
    site.daemon.crash()
    assert "never confirmed" in site.ebphd("start").last.stderr
    assert site.reaches(PEER[4]) and not site.reaches(FAR[4])

    site.daemon.reload(confirm_within="1h")
    site.daemon.admin("confirm")
    assert site.daemon.status()["confirm_by"] is None
    site.daemon.crash()
    assert site.ebphd("start").last.stderr == ""
    assert not site.reaches(PEER[4])


def test_a_list_file_on_trial_does_not_outlast_a_crash(site, tmp_path):
    files = [tmp_path / "list", tmp_path / "was missing"]
    files[0].write_text(FAR[4])
    site.start(block_files=files)
    for path in files:
        path.write_text(PEER[4])
    site.daemon.reload(confirm_within="1h")
    site.daemon.crash()
    site.ebphd("start")
    assert site.reaches(PEER[4]) and not site.reaches(FAR[4])


@pytest.mark.host_only
def test_a_rollback_that_fails_is_tried_again(site):
    site.start().write_config(policy="drop")
    pid = site.daemon.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    site.daemon.reload(confirm_within="1s")
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (8, limits[1]))
    wait_for(lambda: "Cannot roll back yet" in site.daemon.paths.log.read_text())
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    site.daemon.event("rollback")
    assert site.reaches(PEER[4])


def write_with_a_jail(site, **firewall):
    """Writes settings with a jail that cannot start while a folder has its socket's name."""
    site.daemon.write_config(
        profiles={"enabled": False},
        firewall={"interfaces": "wan0", **firewall},
        jails={"app": {"syslog": True, "filter": "sshd"}},
        log={"keep": 9},
    )


@pytest.mark.host_only
def test_a_rollback_that_is_tried_again_keeps_the_list_from_before_the_trial(site, tmp_path):
    (listed := tmp_path / "list").write_text(FAR[4])
    write_with_a_jail(site, block_files=str(listed))
    site.ebphd("start").write_config(block_files=[listed])
    listed.write_text(PEER[4])
    site.daemon.reload(confirm_within="1h")
    site.daemon.paths.syslog_socket.mkdir()
    site.daemon.reload(confirm_within="1s")
    site.daemon.event("rollback")
    assert "Cannot roll back yet" in site.daemon.paths.log.read_text()
    assert site.reaches(PEER[4]) and not site.reaches(FAR[4])
    site.daemon.paths.syslog_socket.rmdir()


@pytest.mark.host_only
def test_a_trial_begins_even_if_a_jail_then_fails_to_start(site):
    daemon = site.start().daemon
    daemon.paths.syslog_socket.mkdir()
    write_with_a_jail(site, policy="drop")
    with pytest.raises(RequestError, match=r"ebph-syslog\.sock: Is a directory"):
        daemon.reload(confirm_within="1h")
    assert (list(daemon.get("jails")), daemon.get("log.keep")) == (["app"], 9)
    assert daemon.status()["confirm_by"] and not site.reaches(PEER[4])

    daemon.reload(confirm_within="1s")
    daemon.event("rollback")
    assert not daemon.get("jails") and site.reaches(PEER[4])


def test_a_ban_is_lifted_when_its_address_becomes_vital(wall):
    wall.daemon.block(FAR[4], PEER[4], automatic=True)
    wall.daemon.block(PEER[6])
    wall.configure(never_ban=["198.51.100.0/24", PEER[6]])
    assert wall.reaches(FAR[4]) and not wall.reaches(PEER[4]) and not wall.reaches(PEER[6])
    wall.host.ip(f"route add 10.9.0.0/16 via {PEER[4]}")
    wait_for(lambda: wall.reaches(PEER[4]))
    wall.host.ip("route delete 10.9.0.0/16")
