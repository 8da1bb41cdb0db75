"""Finding the offloads that change packets before the filter sees them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ebph.kernel.network import ethtool
from ebph.kernel.network.netlink import Link

_MOST_NAMED = 3


class Offloads(NamedTuple):
    """A warning for each interface that gets merged packets, and each that has lost its tags."""

    merged: tuple[str, ...] = ()
    untagged: tuple[str, ...] = ()


def find_offloads(links: Sequence[Link], modes: Mapping[int, str]) -> Offloads:
    """`modes` has the mode of each filtered interface, by index."""
    by_index = {link.index: link for link in links}
    below, above = defaultdict(list), defaultdict(list)
    for link in links:
        for upper, lower in ((link.master, link.index), (link.index, link.parent)):
            if upper in by_index and lower in by_index:
                below[upper].append(by_index[lower])
                above[lower].append(by_index[upper])

    def unfiltered_below(index: int) -> Iterator[Link]:
        for link in (each for each in below[index] if each.index not in modes):
            yield from unfiltered_below(link.index) if below[link.index] else [link]

    def carries_vlans(index: int) -> bool:
        return any(each.handles_vlans or carries_vlans(each.index) for each in above[index])

    merged, untagged = [], []
    for index, mode in modes.items():
        name = by_index[index].name
        if mode == "generic":
            ports = [e.name for e in unfiltered_below(index) if ethtool.merges_packets(e.index)]
            merged += [_merging(name, ports)] if ports else []
        elif carries_vlans(index) and ethtool.strips_vlan_tags(index):
            untagged.append(
                f"{name} strips VLAN tags before XDP, so packets that are spread over CPUs and SYN"
                f" challenges lose theirs; run ethtool -K {name} rxvlan off"
            )
    return Offloads(tuple(merged), tuple(untagged))


def _merging(name: str, ports: list[str]) -> str:
    listed = ", ".join(ports[:_MOST_NAMED]) + " and others" * (len(ports) > _MOST_NAMED)
    return (
        f"{name} gets packets that were merged (GRO) on {listed}, and signatures see only the start"
        f" of each; filter {listed} instead, or run ethtool -K {ports[0]} gro off lro off"
    )
