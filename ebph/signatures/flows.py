"""A rule's `flow` and `service`, which narrow its header."""

import re
from collections.abc import Sequence

from ebph.kernel.loader.layout import const
from ebph.signatures.model import Header, Ranges
from ebph.signatures.values import HIGHEST_PORT, Variables, merged

_VALUES = frozenset(range(const.FLOW_VALUES))
_TO_CLIENT = {value for value in _VALUES if value & const.TO_CLIENT}
_ESTABLISHED = {value for value in _VALUES if value & const.ESTABLISHED}
_ACCEPTED = {
    "to_client": _TO_CLIENT, "from_server": _TO_CLIENT,
    "to_server": _VALUES - _TO_CLIENT, "from_client": _VALUES - _TO_CLIENT,
    "established": _ESTABLISHED, "not_established": _VALUES - _ESTABLISHED,
    "stateless": _VALUES, "no_stream": _VALUES, "no_frag": _VALUES,
}  # fmt: skip
_SERVICE_PORTS = {
    "dcerpc": "[135,593]", "dhcp": "[67,68]", "dnp3": "$DNP3_PORTS", "dns": "53",
    "ftp": "$FTP_PORTS", "ftp-data": "20", "http": "$HTTP_PORTS", "imap": "143",
    "ircd": "6660:6669", "kerberos": "88", "ldap": "389", "modbus": "$MODBUS_PORTS",
    "mysql": "3306", "netbios-dgm": "138", "netbios-ns": "137", "netbios-ssn": "[139,445]",
    "nntp": "119", "ntp": "123", "pop3": "110", "postgresql": "5432", "rdp": "3389", "rtsp": "554",
    "sip": "$SIP_PORTS", "smtp": "[25,587]", "snmp": "[161,162]", "ssh": "$SSH_PORTS",
    "ssl": "[443,465,636,993,995]", "sunrpc": "111", "syslog": "514", "telnet": "23", "tftp": "69",
}  # fmt: skip


def parse_flow(text: str) -> Ranges:
    accepted = _VALUES
    for word in (each.strip().lower() for each in text.split(",")):
        if word in ("only_stream", "only_frag"):
            raise ValueError(f"{word} needs reassembly")
        if word not in _ACCEPTED:
            raise ValueError(f"{word[:60]!r} is none of {', '.join(_ACCEPTED)}")
        accepted &= _ACCEPTED[word]
    if not accepted:
        raise ValueError("no packet can match")
    return () if accepted == _VALUES else merged((value, value) for value in accepted)


def parse_services(text: str) -> list[str]:
    names = [each.strip().strip('"').lower() for each in text.split(",")]
    if not all(re.fullmatch(r"[\w.-]{1,60}", name, re.ASCII) for name in names):
        raise ValueError(f"{text[:60]!r} is not a list of names; a ; may be missing")
    return names


def on_ports_of(services: Sequence[str], header: Header, variables: Variables) -> list[Header]:
    """Returns a header for each direction in which the rule can meet its services.

    Nothing here knows a protocol by its content, so a rule that names no port gets the usual ones.
    """
    if not services or header.sport or header.dport:
        return [header]
    if not (known := [_SERVICE_PORTS[name] for name in services if name in _SERVICE_PORTS]):
        raise ValueError(f"ebpH knows no port for {services[0]}; give the rule one")
    ports = merged(each for text in known for each in variables.ports(text) or [(0, HIGHEST_PORT)])
    flows = {value for first, last in header.flow for value in range(first, last + 1)} or _VALUES
    to_server, to_client = header._replace(dport=ports), header._replace(sport=ports)
    return [to_server] * bool(flows - _TO_CLIENT) + [to_client] * bool(flows & _TO_CLIENT)
