"""Attaching to interfaces of several kinds, as they come and go."""

import fcntl
import os
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ebph.kernel.loader import libbpf
from ebph.kernel.network import hooks, netlink
from tests.support.harness import wait_for
from tests.support.network import FAR, HOST, OTHER, PEER, carries
from tests.support.packets import THEM, ethernet, ip, udp

PASS_EVERYTHING = bytes.fromhex("b700000002000000 9500000000000000")


@pytest.mark.parametrize(("mode", "code"), [("generic", 2), ("auto", 1), ("native", 1)])
def test_status_gives_the_mode_that_the_kernel_reports(wall, mode, code):
    wall.configure(mode=mode, block=[FAR[4]])
    assert wall.modes() == {"wan0": {1: "native", 2: "generic"}[code]}
    assert wall.host.link("wan0")["xdp"]["mode"] == code
    assert not wall.reaches(FAR[4])
    assert wall.reaches(PEER[4], kind="tcp")


def test_a_driver_without_xdp_gets_generic_mode(wall):
    wall.host.ip("link add br0 type bridge")
    assert wall.configure(interfaces=["wan0", "br0"]) == []
    assert wall.modes() == {"wan0": "native", "br0": "generic"}
    (warning,) = wall.configure(interfaces=["br0"], mode="native")
    assert warning == "br0 is filtered in generic mode, but it refuses native mode"
    (link,) = wall.daemon.paths.bpffs.glob("ebph/firewall/interface-*/generic")
    pinned = link.stat()
    assert wall.configure(interfaces=["br0"], mode="native", block=[FAR[4]]) == [warning]
    assert link.stat().st_ino == pinned.st_ino, "it was detached to try again"
    assert "xdp" not in wall.host.link("wan0")
    wall.host.ip("link delete br0")


def test_interfaces_are_followed_as_they_come_and_go(wall):
    rules = [{"action": "drop", "interface": "lan1", "dport": 9}]
    warnings = wall.configure(interfaces=["wan0", "l*"], rules=rules)
    assert warnings == ["l* is not filtered: there is no such interface yet"]
    for name in ("lan0", "lan1"):
        wall.add_pair(name)
    wait_for(lambda: wall.modes() == dict.fromkeys(["wan0", "lan0", "lan1"], "native"))
    assert wall.daemon.event("interface", interface="lan1")["mode"] == "native"
    for name, count in (("lan0", 2), ("wan0", 3), ("lan1", 5)):
        wall.peer.send_frames(name, *[ethernet(ip(THEM[4], "203.0.113.1", udp(9)))] * count)
    wait_for(lambda: wall.daemon.rules()[0]["dropped"] == 5)

    wall.host.ip("link delete lan0", "link set lan1 down", "link set lan1 name spare")
    wait_for(lambda: wall.modes() == {"wan0": "native", "l*": None})
    assert "xdp" not in wall.host.link("spare")
    wall.host.ip("link delete spare")


def test_an_interface_that_is_made_again_with_its_old_index_is_filtered_again(wall):
    wall.host.ip("link add lan0 index 99 type veth")
    wall.configure(interfaces=["lan0"], policy="drop")
    wall.host.ip("link delete lan0", "link add lan0 index 99 type veth")
    wait_for(lambda: "xdp" in wall.host.link("lan0"))
    wall.host.ip("link delete lan0")


@pytest.mark.parametrize("mode", ["native", "generic"])
def test_another_xdp_program_is_left_alone(wall, mode):
    wall.add_pair("lan0")
    theirs = libbpf.load_program("theirs", libbpf.PROGRAM_XDP, PASS_EVERYTHING)
    index, flags = wall.host.link("lan0")["ifindex"], hooks._XDP_FLAGS[mode]
    with wall.host.entered():
        assert libbpf.library().bpf_xdp_attach(index, theirs, flags, None) == 0
    os.close(theirs)
    program = wall.host.link("lan0")["xdp"]["prog"]["id"]

    (warning,) = wall.configure(interfaces=["wan0", "lan0"])
    assert f"lan0 is not filtered: another XDP program (id {program}) is attached" in warning
    assert warning in wall.daemon.admin("status").stderr
    assert wall.daemon.events("interface", message=warning)
    assert wall.host.link("lan0")["xdp"]["prog"]["id"] == program
    wall.host.ip(f"link set lan0 {'xdpdrv' if mode == 'native' else 'xdpgeneric'} off")
    wait_for(lambda: wall.modes()["lan0"] == "native")
    wall.host.ip("link delete lan0")


@pytest.mark.parametrize("version", [4, 6])
def test_jumbo_frames_are_filtered(wall, version):
    wall.host.ip("link delete wan0")
    wall.plug(mtu=9000)
    wall.configure(rules=[{"action": "drop", "dport": 9}])
    (interface,) = wall.status()["interfaces"]
    assert interface["multi_buffer"] or interface["mode"] == "generic"
    assert ("multi-buffer" in wall.daemon.admin("status").stdout) == interface["multi_buffer"]
    sender, receiver = wall.peer.socket(PEER[version]), wall.host.socket(HOST[version])
    sender.sendto(bytes(8900), (HOST[version], 9))
    wait_for(lambda: wall.daemon.rules()[0]["dropped"])
    sender.connect(receiver.getsockname())
    assert carries(sender, receiver, 8900)
    wall.host.ip("link delete wan0")
    wall.plug()


def test_a_tun_device_is_filtered(wall):
    with wall.host.entered():
        tun = os.open("/dev/net/tun", os.O_RDWR)
    try:
        fcntl.ioctl(tun, 0x400454CA, struct.pack("16sH22x", b"tun0", 0x1001))
        wall.host.ip("address add 10.88.0.1/24 dev tun0", "link set tun0 up")
        rules = [{"action": "pass", "dport": 7000}]
        wall.configure(
            interfaces=["tun0"], block=["10.88.0.66", THEM[6]], policy="drop", rules=rules
        )
        assert wall.modes() == {"tun0": "generic"}
        receiver, asker = (wall.host.socket("10.88.0.1", port=port) for port in (7000, 7001))
        asker.sendto(b"question", ("10.88.0.2", 53))
        before = wall.status()["dropped"]
        for source, port, sport in (
            ("66", 7000, 1),
            ("2", 7000, 2),
            ("2", 7001, 54),
            ("2", 7001, 53),
        ):
            os.write(tun, ip(f"10.88.0.{source}", "10.88.0.1", udp(port, sport)))
        os.write(tun, ip(THEM[6], HOST[6], udp(7000)))
        assert receiver.recvfrom(9)[1] == ("10.88.0.2", 2)
        assert asker.recvfrom(9)[1] == ("10.88.0.2", 53)
        after = wall.status()["dropped"]
        assert [after[why] - before[why] for why in ("block_list", "policy")] == [2, 1]
    finally:
        os.close(tun)


@pytest.mark.guest
def test_a_vlan_device_and_the_one_under_it_are_filtered(wall):
    for side, address in ((wall.host, "10.99.0.1"), (wall.peer, "10.99.0.2")):
        side.ip(
            "link add link wan0 name vlan5 type vlan id 5",
            f"address add {address}/24 dev vlan5",
            "link set vlan5 up",
        )
    for name in ("wan0", "vlan5"):
        wall.configure(interfaces=[name], policy="drop")
        asker, server = wall.host.socket("10.99.0.1"), wall.peer.socket("10.99.0.2")
        asker.connect(server.getsockname())
        server.connect(asker.getsockname())
        before = wall.dropped()
        server.send(b"unasked")
        wait_for(lambda before=before: wall.dropped() > before)
        assert carries(asker, server) and carries(server, asker)
    for side in (wall.host, wall.peer):
        side.ip("link delete vlan5")


def test_gateways_of_every_kind_of_route_are_found(wall):
    routes = [
        "10.1.0.0/16 nexthop via 10.77.0.11 nexthop via 10.77.0.12",
        "10.2.0.0/16 via inet6 fe80::13 dev wan0",
        "10.3.0.0/16 via 10.77.0.14 table 55",
        *(f"10.4.{number}.0/24 via 10.77.0.15" for number in range(200)),
    ]
    wall.host.ip(*(f"route add {route}" for route in routes))
    with wall.host.entered():
        found = netlink.gateways()
    assert set(found) == {*OTHER.values(), "fe80::13", *(f"10.77.0.{n}" for n in (11, 12, 14, 15))}


def test_an_interface_whose_name_is_not_text_is_filtered(wall):
    wall.host.run("ip", "link", "add", b"lan\xff\x1b", "type", "bridge")
    assert wall.configure(interfaces=["lan*"]) == []
    assert "lan\\xff\\x1b (generic)" in wall.daemon.admin("status").stdout
    wall.host.run("ip", "link", "delete", b"lan\xff\x1b")


def test_a_busy_container_host_fails_no_start_or_reload(site):
    site.host.ip(*(f"link add a{n} type veth peer b{n}" for n in range(150)))
    site.host.ip(*(f"address add 10.8.{n}.1/24 dev a{n}" for n in range(150)))
    churn = "link add pod0 type veth peer far0\naddress add 10.9.0.1/24 dev pod0\nlink delete pod0"
    is_over = threading.Event()

    def keep_changing():
        while not is_over.is_set():
            site.host.ip(churn)

    with ThreadPoolExecutor() as pool:
        changing = pool.submit(keep_changing)
        try:
            site.start(interfaces=["wan0", "pod*"])
            for number in range(8):
                site.configure(interfaces=["wan0", "pod*"], block=[f"192.0.2.{number}"])
                site.daemon.admin("block", "--automatic", f"203.0.113.{number}")
        finally:
            is_over.set()
        changing.result()
    assert site.modes()["wan0"] == "native"
    assert "netlink" not in site.daemon.paths.log.read_text()


def test_merged_packets_under_signatures_are_warned_of(wall, tmp_path):
    rules = tmp_path / "a.rules"
    rules.write_text('alert tcp any any -> any any (msg:"a"; content:"evil"; sid:1;)')
    wall.add_pair("port0")
    wall.host.ip("link add br0 type bridge", "link set port0 master br0")

    def warnings(gro, *interfaces, **signatures):
        wall.host.run("ethtool", "-K", "port0", "gro", gro)
        return wall.configure(interfaces=interfaces, signatures=signatures)

    (warning,) = warnings("on", "br0", files=[rules])
    assert "filter port0 instead, or run ethtool -K port0 gro off" in warning
    assert warnings("on", "br0", scans="alert") == warnings("off", "br0", files=[rules]) == []
    assert warnings("on", "port0", files=[rules]) == []
    wall.host.ip("link delete br0", "link delete port0")


def test_packets_that_a_container_has_merged_are_warned_of(wall, tmp_path):
    rules = tmp_path / "a.rules"
    rules.write_text('alert tcp any any -> any any (msg:"a"; content:"evil"; sid:1;)')
    wall.add_pair("port0")
    wall.host.ip("link add br0 up type bridge", "link set port0 master br0")
    for side, address, name in ((wall.host, "10.66.0.1", "br0"), (wall.peer, "10.66.0.2", "port0")):
        side.ip(f"address add {address}/24 dev {name}")
    wall.configure(interfaces=["br0"], signatures={"files": [rules]})
    listener, client = (
        wall.host.listen("10.66.0.1"),
        wall.peer.socket("10.66.0.2", socket.SOCK_STREAM),
    )
    client.connect(listener.getsockname())
    client.sendall(bytes(3000) + b"evil")
    wait_for(lambda: "filter its port instead" in wall.daemon.paths.log.read_text())
    wall.host.ip("link delete br0", "link delete port0")


@pytest.mark.guest
def test_a_trunk_that_strips_tags_or_merges_packets_is_warned_of(wall, tmp_path):
    rules = tmp_path / "a.rules"
    rules.write_text('alert tcp any any -> any any (msg:"a"; content:"evil"; sid:1;)')
    spreading = {"flood": {"spread_over": [0]}}
    assert wall.configure(**spreading) == []
    wall.host.ip("link add link wan0 name vlan5 type vlan id 5")
    (warning,) = wall.configure(**spreading)
    assert "run ethtool -K wan0 rxvlan off" in warning
    wall.host.run("ethtool", "-K", "wan0", "rxvlan", "off", "gro", "on")
    assert wall.configure(**spreading) == []
    (warning,) = wall.configure(interfaces=["vlan5"], signatures={"files": [rules]})
    assert "run ethtool -K wan0 gro off" in warning
    wall.host.run("ethtool", "-K", "wan0", "rxvlan", "on", "gro", "off")
    wall.host.ip("link delete vlan5")
