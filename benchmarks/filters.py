"""Giving ebpH and each of its peers the same things to drop, in the fastest way that it has."""

import json
import socket
import subprocess
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.bench import Bench
from benchmarks.testbed import FLOOD_PORT, Testbed, scatter
from ebph.kernel.loader import libbpf

_DROP_EVERYTHING = bytes.fromhex("b700000001000000 9500000000000000")
_XDP_NATIVE = 4
_AT_ONCE = 100_000


class Load(NamedTuple):
    addresses: int = 0
    port_rules: int = 0

    def __str__(self) -> str:
        parts = {"addresses": self.addresses, "port rules": self.port_rules}
        return " and ".join(f"{n:,} {noun}" for noun, n in parts.items() if n) or "nothing"

    def sources(self) -> list[str]:
        return list(map(scatter, range(self.addresses)))

    def ports(self) -> range:
        """No two are neighbours, and the flood's is last."""
        return range(FLOOD_PORT - 2 * self.port_rules + 2, FLOOD_PORT + 1, 2)


class OutOfReach(Exception):
    pass


# Prepares, and returns the step that is timed as loading.
Filter = Callable[[Testbed, Load], Callable[[], object]]


def no_filter(bed: Testbed, load: Load) -> Callable[[], object]:
    if any(load):
        raise OutOfReach("")
    return lambda: None


def empty_xdp_drop(bed: Testbed, load: Load) -> Callable[[], object]:
    """What is left is the generator and the veth."""
    no_filter(bed, load)
    program = libbpf.load_program("drop", libbpf.PROGRAM_XDP, _DROP_EVERYTHING)
    with bed.host.entered():
        index = socket.if_nametoindex(bed.name)
        libbpf.checked(libbpf.library().bpf_xdp_attach(index, program, _XDP_NATIVE, None), "attach")
    return lambda: None


def empty_nftables_drop(bed: Testbed, load: Load) -> Callable[[], object]:
    no_filter(bed, load)
    chain = (
        f"chain early {{ type filter hook ingress device {bed.name} priority -500; policy drop; }}"
    )
    return lambda: bed.host.run("nft", "-f", "-", input=f"table netdev bench {{\n{chain}\n}}\n")


def _restore_iptables(bed: Testbed, matches: list[str]) -> None:
    rules = "".join(f"-A PREROUTING {match} -j DROP\n" for match in matches)
    bed.host.run("iptables-restore", input=f"*raw\n:PREROUTING ACCEPT\n{rules}COMMIT\n")


def iptables(bed: Testbed, load: Load) -> Callable[[], object]:
    if load.addresses > 50_000:
        raise OutOfReach("not tried: milliseconds a packet")
    matches = [f"-s {source}" for source in load.sources()]
    matches += [f"-p udp --dport {port}" for port in load.ports()]
    return lambda: _restore_iptables(bed, matches)


def ipset(bed: Testbed, load: Load) -> Callable[[], object]:
    lines = ["create sources hash:ip maxelem 2000000", "create ports bitmap:port range 0-65535"]
    lines += [f"add sources {source}" for source in load.sources()]
    lines += [f"add ports {port}" for port in load.ports()]
    matches = ["-m set --match-set sources src"] * (load.addresses > 0 or not load.port_rules)
    matches += ["-p udp -m set --match-set ports dst"] * (load.port_rules > 0)

    def fill() -> None:
        bed.host.run("ipset", "restore", input="\n".join(lines))
        _restore_iptables(bed, matches)

    return fill


def nftables_set(bed: Testbed, load: Load) -> Callable[[], object]:
    def named_set(name: str, kind: str, elements: list[str]) -> str:
        listed = f"elements = {{{','.join(elements)}}};" if elements else ""
        return f"set {name} {{ type {kind}; size {len(elements) + 1}; {listed} }}\n"

    script = (
        "table netdev bench {\n"
        + named_set("sources", "ipv4_addr", load.sources())
        + named_set("ports", "inet_service", list(map(str, load.ports())))
        + f"chain early {{ type filter hook ingress device {bed.name} priority -500;\n"
        + "ip saddr @sources drop\n" * (load.addresses > 0 or not load.port_rules)
        + "udp dport @ports drop\n" * (load.port_rules > 0)
        + "}\n}\n"
    )
    return lambda: bed.host.run("nft", "-f", "-", input=script)


def xdp_filter(bed: Testbed, load: Load) -> Callable[[], object]:
    if load.addresses > 10_000:
        raise OutOfReach("its map holds 10,000")

    def fill() -> None:
        # Its maps are pinned by name, so each testbed needs a bpffs of its own.
        subprocess.run(["mount", "-t", "bpf", "bpf", "/sys/fs/bpf"], check=True)
        features = "udp" if load.port_rules else "ipv4"
        bed.host.run("xdp-filter", "load", "--features", features, bed.name)
        for source in load.sources():
            bed.host.run("xdp-filter", "ip", "--mode", "src", source)
        for port in load.ports():
            bed.host.run("xdp-filter", "port", "--proto", "udp", str(port))

    return fill


class Ebph:
    """With `by_command`, the addresses are timed entries that `block` added."""

    def __init__(self, new_daemon: Callable[[], Bench], by_command: bool = False) -> None:
        self._new_daemon = new_daemon
        self._by_command = by_command

    def __call__(self, bed: Testbed, load: Load) -> Callable[[], object]:
        if self._by_command and (load.port_rules or not load.addresses):
            raise OutOfReach("")
        daemon, sources = self._new_daemon(), load.sources()
        listed = daemon.folder / "sources.txt"
        listed.write_text("\n".join(sources))

        def configure(**firewall: object) -> None:
            settings = {
                "profiles": {"enabled": False},
                "firewall": {"interfaces": bed.name, **firewall},
            }
            daemon.paths.config.write_text(json.dumps(settings))

        configure()
        with bed.host.entered():
            daemon.ebphd("start")
        if self._by_command:
            parts = [sources[at : at + _AT_ONCE] for at in range(0, len(sources), _AT_ONCE)]
            return lambda: [len(daemon.block(*part, duration="1d")) for part in parts]
        rules = [{"action": "drop", "proto": "udp", "dport": port} for port in load.ports()]
        configure(block_files=[str(listed)] if sources else [], rules=rules)
        return daemon.reload
