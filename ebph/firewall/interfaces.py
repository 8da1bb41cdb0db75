"""Keeping the filter on the interfaces that the settings name, as they come and go."""

import contextlib
import fnmatch
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ebph._errors import Failure, explain_os_error
from ebph.firewall.offloads import Offloads, find_offloads
from ebph.firewall.results import Attachment
from ebph.kernel.network import netlink
from ebph.kernel.network.hooks import Hooks
from ebph.kernel.network.netlink import Link
from ebph.kernel.network.packet_filter import Programs

_LARGEST_MTU_IN_A_PAGE = 3498


class Attached(NamedTuple):
    """Where the filter is, and what is amiss there."""

    attachments: list[Attachment]
    offloads: Offloads
    links: Sequence[Link] = ()  # those that are filtered
    absent_routes: Sequence[str] = ()  # outgoing interfaces that rules name


def _is_named(link: Link, pattern: str) -> bool:
    """Returns whether the pattern names the interface.

    Loopback matches only its own name: policy drop there would stop the host's own services.
    """
    if link.is_loopback:
        return link.name == pattern
    return fnmatch.fnmatchcase(link.name, pattern)


def attach(
    pins: Path, patterns: Sequence[str], mode: str, programs: Programs, earlier_mode: str | None
) -> Attached:
    """Puts the filter on the interfaces that the patterns name, and takes it off the others.

    An interface changes its mode only when the setting has changed, even in a restart.
    """
    every_link = netlink.links()
    absent = programs.follow_interfaces({link.name: link.index for link in every_link})
    links = {
        link.index: link
        for link in every_link
        if any(_is_named(link, pattern) for pattern in patterns)
    }
    for hooks in Hooks.existing(pins):
        if hooks.index not in links or not hooks.are_on(links[hooks.index]):
            hooks.remove()
    missing = [
        Attachment(pattern, problem="there is no such interface yet")
        for pattern in patterns
        if not any(_is_named(link, pattern) for link in links.values())
    ]
    tried = {
        index: _attach_one(Hooks(pins, index), links[index], mode, programs, earlier_mode)
        for index in links
    }
    # A container's interface may be gone again by the time that its turn comes.
    attachments = [each for index, each in tried.items() if not each.problem or _exists(index)]
    modes = {index: each.mode for index, each in tried.items() if each.mode}
    filtered = [links[index] for index in modes]
    return Attached(attachments + missing, find_offloads(every_link, modes), filtered, absent)


def _exists(index: int) -> bool:
    with contextlib.suppress(OSError):
        return bool(socket.if_indextoname(index))
    return False


def _attach_one(
    hooks: Hooks, link: Link, mode: str, programs: Programs, earlier_mode: str | None
) -> Attachment:
    problem = None
    try:
        modes = _modes_for(link, mode)
        ingress = programs.ingress(link.has_ethernet, link.name)
        # First, since policy drop without it would drop the host's replies.
        if programs.watches_egress:
            hooks.egress.set(programs.egress(link.has_ethernet))
        if programs.marks_packets:
            hooks.marker.set(programs.marker(link.has_ethernet))
        may_detach = earlier_mode != mode if earlier_mode else hooks.mode not in modes
        hooks.set_ingress(link, ingress, modes, may_detach)
        if hooks.mode not in modes:
            problem = f"it refuses {mode} mode"
        if not programs.watches_egress:
            hooks.egress.remove()
        if not programs.marks_packets:
            hooks.marker.remove()
    except (Failure, OSError) as error:
        problem = explain_os_error(error) if isinstance(error, OSError) else str(error)
        if hooks.mode:
            problem = f"it keeps its earlier rules: {problem}"
        else:
            hooks.remove()
    multi_buffer = hooks.mode == "native" and link.mtu > _LARGEST_MTU_IN_A_PAGE
    return Attachment(link.name, hooks.mode, multi_buffer, problem)


def _modes_for(link: Link, mode: str) -> tuple[str, ...]:
    if not link.has_known_framing:
        raise Failure(f"its link type {link.hardware} is not supported; filter the device under it")
    if not link.has_ethernet:  # tun accepts a native program, which expects Ethernet
        return ("generic",)
    return ("native", "generic") if mode == "auto" else (mode,)
