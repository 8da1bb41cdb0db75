"""An entry of a footprint, and which accesses it covers."""

import ipaddress
import os
from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from ebph._text import decode
from ebph.kernel.loader.layout import const

Action = Literal["exec", "read", "write", "connect", "listen", "privilege"]
ACTIONS: tuple[Action, ...] = get_args(Action)  # in the order of enum access_action
Reach = Literal["exact", "folder", "tree"]
ANY = "*"  # as a suffix, a port or a public address
PROTOCOLS = {"tcp": 6, "udp": 17}
# In the order of enum privilege, each with what a sentence says that the service did.
PRIVILEGES = {
    "ptrace": "used ptrace",
    "process_memory": "reached into another process",
    "module": "loaded or removed kernel code",
    "bpf": "used bpf",
    "mount": "mounted a filesystem",
    "setns": "entered another namespace",
    "user_namespace": "made a user namespace",
    "raw_socket": "opened a raw socket",
    "root": "asked to become root",
    "setuid_bit": "set a setuid bit",
    "file_handle": "opened a file by its handle",
    "32_bit": "reached for a file or socket by a 32-bit call",
    "io_uring": "reached for a file or socket through io_uring",
}
_CODE = """
    php phtml phar php3 php4 php5 php7 php8 pht inc py js mjs cjs ts rb erb pl pm cgi lua sh bash
    jsp jspx jar war class asp aspx dll so node
"""
CODE_SUFFIXES = frozenset(_CODE.split())
_CONTENT = """
    html htm css map png jpg jpeg gif webp avif svg ico woff woff2 ttf mp4 webm pyc mo
    twig ejs hbs pug njk j2 jinja tpl tmpl mustache vue
"""
CONTENT_SUFFIXES = frozenset(_CONTENT.split()) | CODE_SUFFIXES
_NOT_PUBLIC = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.168.0.0/16
    224.0.0.0/3
"""
_NOT_PUBLIC_NETWORKS = tuple(map(ipaddress.IPv4Network, _NOT_PUBLIC.split()))
_PUBLIC_NETWORK6 = ipaddress.IPv6Network("2000::/3")


class AccessEntry(NamedTuple):
    """An action, and the targets for which it is known.

    A target is a path, an endpoint or a privilege. A folder or a tree has a suffix, or ANY.
    """

    action: Action
    target: str
    reach: Reach = "exact"
    suffix: str = ANY

    @property
    def is_path(self) -> bool:
        return self.target.startswith("/")

    def show(self) -> str:
        """Returns the target as a person reads it, such as /srv/shop/**/*.php."""
        text = self.target
        if self.reach != "exact":
            name = {ANY: "*", "": "* (no suffix)"}.get(self.suffix, f"*.{self.suffix}")
            text = os.path.join(text, "**" * (self.reach == "tree"), name)
        if self.is_path and self.action in ("connect", "listen"):
            text = "unix:" + (text[1:] if text.startswith("/@") else text)
        return decode(os.fsencode(text))


class NetworkTarget(NamedTuple):
    """The parts of a target such as `tcp 127.0.0.1:5432`. The address or the port may be ANY."""

    protocol: str
    address: str
    port: str

    @classmethod
    def parse(cls, target: str) -> "NetworkTarget":
        protocol, _, place = target.partition(" ")
        address, _, port = place.rpartition(":")
        return cls(protocol, address.strip("[]"), port)

    def __str__(self) -> str:
        address = f"[{self.address}]" if ":" in self.address else self.address
        return f"{self.protocol} {address}:{self.port}"

    @property
    def is_public(self) -> bool:
        """Returns what is_public() does in lookup.c."""
        if self.address == ANY:
            return True
        address = ipaddress.ip_address(self.address)
        if address.version == 6:
            return address in _PUBLIC_NETWORK6
        return not any(address in network for network in _NOT_PUBLIC_NETWORKS)


def suffix_of(path: str) -> str:
    """Returns what suffix_of() does in names.c."""
    _, dot, suffix = os.fsencode(os.path.basename(path)).rpartition(b".")
    is_suffix = (
        dot and len(suffix) <= const.LONGEST_SUFFIX and suffix[:1].isalpha() and suffix.islower()
    )
    return os.fsdecode(suffix) if is_suffix else ""


def folders_above(path: str) -> Iterator[str]:
    """Yields the path's folder first, and / last."""
    while path != (path := path.rpartition("/")[0] or "/"):
        yield path


def wider_than(exact: AccessEntry) -> Iterator[AccessEntry]:
    """Yields every entry that would cover this one, unless its target is sensitive."""
    action, target = exact.action, exact.target
    if action in ("exec", "privilege"):
        return
    if not exact.is_path:
        endpoint = NetworkTarget.parse(target)
        yield AccessEntry(action, str(endpoint._replace(port=ANY)))
        if endpoint.is_public:
            yield AccessEntry(action, str(endpoint._replace(address=ANY)))
        return
    suffix = suffix_of(target)
    is_code = suffix in CODE_SUFFIXES
    for each in [suffix] + [ANY] * (not is_code):
        yield AccessEntry(action, os.path.dirname(target), "folder", each)
        yield from (AccessEntry(action, folder, "tree", each) for folder in folders_above(target))
