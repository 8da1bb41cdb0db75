"""Lists as firewalls, web servers and feeds write them."""

import contextlib
import gzip
import ipaddress
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput
from ebph.firewall.listfiles import Snapshot
from tests.firewall.test_listfiles import read
from tests.support.namespace import Namespace
from tests.support.packets import sent_by

pytestmark = pytest.mark.host_only
NET, ONE, SIX, GOOD = "198.51.100.0/24", "203.0.113.7", "2001:db8::/32", "192.0.2.1"
BLOCKING = {
    "ipset": f'create bad hash:net\nadd bad {NET} timeout 5 comment "ok # x"\nipset -! add x {ONE}',
    "iptables": f"*filter\n:INPUT ACCEPT [0:0]\n-A INPUT -s {NET} -j DROP\n"
    f"iptables -I INPUT 1 -j REJECT -s {ONE}/32\n-A INPUT -p tcp -j ACCEPT\nCOMMIT",
    "nft commands": f"flush set inet f bad\nadd element inet f bad {{ {NET},\n {ONE} timeout 1h }}",
    "nft define": f"define feed = {{\n  {NET},\n  {ONE}\n}}",
    "nginx": f"# spam\ndeny {NET}; deny {ONE}; # twice\nallow all;",
    "nginx, braces apart": f"location /\n{{\n deny {NET};\n deny {ONE};\n}}",
    "nft, wrapped": f"ip saddr {{\n {NET}, ## a }} network\n {ONE},\n}} drop",
    "iptables, wrapped": f"iptables -A INPUT \\\n -s {NET},{ONE} \\\n -j DROP",
    "settings": f"blacklist = ['{NET}']\nBANNED=\"\n{ONE}\n\"",
    "backslash in a cell": f"{NET},root,abc\\\n{ONE},root,x",
    "nginx geo": f"geo $banned {{\n default 0;\n {NET} 1;\n {ONE} 1;\n}}",
    "Apache": f"<RequireAll>\nRequire all granted\nRequire not ip 198.51.100 {ONE}\n</RequireAll>",
    "Apache, none": f"<RequireNone>\n Require ip {NET}\n Require ip {ONE}\n</RequireNone>",
    "Apache 2.2": f"Order Allow,Deny\nAllow from all\nDeny from 198.51.100.\ndeny from {ONE}",
    "hosts.deny": f"ALL: 198.51.100.\nsshd : {ONE} : deny",
    "Postfix": f"{NET}\tREJECT pass on\n{ONE} 554 spam",
    "ufw": f"ufw deny from {NET} to any\nsudo ufw insert 1 reject from {ONE} comment 'a b'",
    "pf": f"table <spam> persist {{ {NET} \\\n {ONE} }}",
    "Cisco": f"access-list 1 deny ip 198.51.100.0 0.0.0.255 any\n deny ip host {ONE} any",
    "RouterOS": f'/ip firewall address-list\nadd list=x address={NET} comment="a b"\n'
    f"add address={ONE} list=x",
    "RouterOS, wrapped": f'add address={NET} comment=\\\n    "a #1" list=\\\n    x\n{ONE}',
    "under a heading": f"Not trusted:\n{NET}\nBlacklist\n{ONE} - pass the hash",
    "routes": f"ip route add blackhole {NET}\nroute {ONE}/32 unreachable;",
    "firewalld": f'<ipset type="hash:net">\n <entry>{NET}</entry>\n</ipset>\n'
    f'rule family="ipv4" source address="{ONE}" drop',
    "DShield": "# Start End\nStart\tEnd\tNetblock\tAttacks\tName\n"
    f"198.51.100.0\t198.51.100.255\t24\t9\tA B\n{ONE}\t{ONE}\t32\t1",
    "DShield, spaces": f"Start End Netblock\n198.51.100.0 198.51.100.255 24\n{ONE}",
    "CSV": f'"seen","dst_ip","note"\n"2026-01-01 10:00","{NET}","a, b"\n,{ONE},',
    "CSV, commented": f"# Firstseen,DstIP,DstPort\n2026-01-01,{NET},443\n2026-01-01,{ONE},80",
    "CSV, lengths": f"Network;Prefix\n198.51.100.0;24\n{ONE};32",
    "prose": f"# By country, network, or host\n{NET},7\n; More, source\n{ONE},a,relay",
    "described": f"ip,cidr,prefix\n{NET},198.51.0.0/16,\n{ONE},203.0.113.0/24,24",
    "API": json.dumps({"ok": True, "status": "ok", "data": [NET, {"ip": ONE, "trust_score": 1}]}),
    "honeypot": f"{NET},root,pass\n{ONE},Tulsa,OK,US",
    "one line": f"location / {{ deny 198.51.100.0 255.255.255.0; deny {ONE}; }}",
    "iptables -L": f"Chain a (1 references)\ntarget prot opt source destination\n"
    f"DROP all -- {NET} 0.0.0.0/0\nREJECT 0 -- {ONE} anywhere reject-with icmp-port-unreachable",
    "ufw status": f"Status: active\nAnywhere  DENY IN  {NET}\n[ 2] Anywhere  REJECT  {ONE}",
    "an object a line": f'{{"data": [\n{{"ip": "{NET}"}},\n{{"ip": "{ONE}"}}\n]}}',
    "two documents": json.dumps([NET], indent=1) + json.dumps({"ip": ONE}, indent=1),
    "one column": f"IP address\n{NET}\n{ONE}",
    "netmask": f"198.51.100.0 255.255.255.0\nExitAddress {ONE} 2026-01-01 10:00:00",
    "PeerGuardian": f"Some one:198.51.100.0-198.51.100.255\nx:{ONE}-{ONE}",
    "YAML": f"---\nblocked:\n  - {NET}\n  - '{ONE}'",
    "JSON array": json.dumps([NET, ONE]),
    "AWS": json.dumps({"syncToken": "1", "prefixes": [{"ip_prefix": NET}, {"ip_prefix": ONE}]}),
    "GitHub": json.dumps({"ssh_keys": ["ssh-rsa A"], "hooks": [NET], "web": [ONE]}, indent=2),
    "AbuseIPDB": json.dumps({"meta": {}, "data": [{"ipAddress": NET}, {"ipAddress": ONE}]}),
    "CrowdSec": json.dumps({"new": [{"value": each, "type": "ban"} for each in (NET, ONE, "FR")]}),
    "by key": json.dumps({NET: {"seen": [GOOD]}, ONE: 3}),
    "with lengths": json.dumps([{"ip": "198.51.100.0", "prefix": 24}, {"ip": ONE, "to": [GOOD]}]),
}
ALLOWING = [
    *(f"allow {GOOD};", f"Require ip {GOOD}", f"Allow from {GOOD}", f"ufw allow from {GOOD}"),
    *(f"-A INPUT -s {GOOD}/32 -j ACCEPT", f"-A f2b -s {GOOD} -j RETURN", f"ip saddr {GOOD} accept"),
    *(f"{GOOD} OK", f"{GOOD}\tpermit", f"{GOOD},office,allow", f"{GOOD};whitelist", f"{GOOD} 0;"),
    *(f"add whitelist {GOOD}", f"add element inet f trusted_v4 {{ {GOOD} }}", f"allow,{GOOD}"),
    *(f"ALL: {GOOD} : allow", f"permit ip host {GOOD} any", f"set_real_ip_from {GOOD};"),
    *(f"[whitelist]\n{GOOD}", f"allow:\n- {GOOD}", f"elements = {{ {GOOD} : accept }}"),
    *(f"ip,whitelisted\n{GOOD},true", f"add list=allowed address={GOOD}"),
    *(f"set whitelist {{ type ipv4_addr; elements = {{ {GOOD} }} }}", f"sshd: {GOOD}: allow"),
    *(f"allow:\n  ipv4:\n    - {GOOD}", f"{GOOD} ok partner", f"{GOOD} permit_auth_destination"),
    *(f"geo $blocked {{\n default yes;\n {GOOD} no;\n}}", f"add never_ban {GOOD}", f"allow:{GOOD}"),
    f"define A = {{ {GOOD} }}\nset trusted {{ elements = {{ $A }} }}",
    *(f"location /\n{{\n allow {GOOD};\n}}", f"geo $blocked\n{{\n {GOOD} 0;\n}}"),
    *(f"ip saddr {{\n {GOOD}\n}} accept", f"pass in from {{ \\\n {GOOD} }}"),
    *(f"Require ip \\\n {GOOD}", f"define trusted =\n{{\n {GOOD}\n}}", f"ignoreip =\n  {GOOD}"),
    *(f'acl "trusted" {{\n {GOOD};\n}};', f'whitelist = [\n "{GOOD}",\n]', f"allow: [{GOOD}]"),
    *(f"{GOOD} = allow", f"{GOOD} (whitelisted)", f"Whitelist\n{GOOD}", f"Allowed hosts:\n{GOOD}"),
    f'[http.ipAllowList]\n"{GOOD}",',
    f"table <trusted> persist \\\n{{ {GOOD} }}",
    f"seen,ip,decision\n2026-01-01,{GOOD},Allow",
    json.dumps({"ip": GOOD, "action": "allow"}),
    json.dumps({"ipAddress": GOOD, "isWhitelisted": True}),
    json.dumps({"mode": "whitelist", "configuration": {"value": GOOD}}),
    json.dumps({"sourceRanges": [GOOD], "allowed": [{"IPProtocol": "tcp"}]}),
    json.dumps({"allowList": [GOOD]}),
]


@pytest.mark.parametrize("name", BLOCKING)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_list_loads_as_it_is_written(name, encoding):
    text = BLOCKING[name].replace("\n", "\r\n") if encoding == "utf-16" else BLOCKING[name]
    assert read(text.encode(encoding)) == ([NET, ONE], {})


@pytest.mark.parametrize("line", ALLOWING)
def test_a_line_that_allows_never_blocks(line):
    entries, problems = read(f"192.0.2.0/30\n{line}\n".encode())
    assert entries == ["192.0.2.0", "192.0.2.2/31"]
    assert ["is listed to allow" in problem for problem in problems.values()] == [True]
    assert read(line.encode(), "allow") == ([GOOD], {})


@pytest.mark.parametrize("setting", ["ignoreip = {}\n  {}", 'TRUSTED="{}\n{}"', "ok=({}\n{}\n)"])
def test_a_setting_allows_no_further_than_its_end(setting):
    text = f"{setting.format(GOOD, SIX)}\n{ONE}".encode()
    assert read(text)[0] == [ONE]


@pytest.mark.parametrize("start", ["ip saddr {", "Require ip \\", "whitelist = ["])
def test_a_file_that_ends_inside_a_statement_says_so(start):
    entries, problems = read(f"{ONE}\n{start}\n{GOOD} \\".encode())
    assert (entries, problems[3]) == ([ONE], "the file ends inside a rule or an open bracket")


def test_a_rule_without_end_is_refused():
    with pytest.raises(BadInput, match="over 250,000 lines"):
        read(b"ip saddr {\n" + b"1,\n" * 250_000)


def test_a_line_that_blocks_never_allows():
    entries, problems = read(f"deny {GOOD};\nallow 192.0.2.0/31;\ndeny all;".encode(), "allow")
    assert (entries, list(problems)) == (["192.0.2.0"], [1])
    assert read(f"{NET} block of the office\n{ONE} # deny".encode(), "allow") == ([NET, ONE], {})


@pytest.mark.parametrize(
    "text",
    [
        f"add s 192.0.2.0/31\nadd s {GOOD} nomatch",
        json.dumps({"new": ["192.0.2.0/31"], "deleted": [{"type": "ban", "value": GOOD}]}),
        f"!{GOOD}\n192.0.2.0/31",
        f"ALL: 192.0.2.0/31 EXCEPT {GOOD}",
        json.dumps({"cidr": "192.0.2.0/31", "except": [GOOD]}),
    ],
)
@pytest.mark.parametrize("purpose", ["allow", "block"])
def test_an_exception_is_cut_out(text, purpose):
    assert read(text.encode(), purpose) == (["192.0.2.0"], {})


@pytest.mark.parametrize(
    "line",
    [
        f"-A INPUT -s {NET} -p tcp --dport 22 -j DROP",
        f"-A INPUT ! -s {NET} -j DROP",
        f"-A OUTPUT -d {NET} -j DROP",
        f"-A INPUT -s {NET} -j LOG",
        f"-D INPUT -s {NET} -j DROP",
        f"ip saddr != {NET} drop",
        f"ip daddr {NET} drop",
        f"add s {ONE},tcp:80",
        f"del s {ONE}",
        f"{GOOD} 22/tcp  ALLOW  {ONE}",
        f"elements = {{ {ONE} . 22 }}",
        f"ufw deny from {ONE} to any port 22",
        f"add list=x address={ONE} disabled=yes",
        *("deny 198.51.100.400;", "deny 198.51.100;", "deny example.org;", f"Your IP: {ONE}"),
    ],
)
def test_a_rule_that_blocks_less_or_otherwise_is_reported_and_left_out(line):
    entries, problems = read(f"{line}\n{SIX}".encode())
    assert (entries, list(problems)) == ([SIX], [1])


def test_a_document_keeps_its_line_numbers_and_half_of_one_yields_nothing():
    text = json.dumps({"a": [NET, "192.0.2.040"], "b": [{"ip": ONE, "reason": "spam"}]}, indent=1)
    problems = {}
    entries = Snapshot(gzip.compress(text.encode())).entries(problems.__setitem__)
    assert ([entry[3:] for entry in entries], list(problems)) == ([(3, ""), (8, "spam")], [4])
    for broken in (text[:40], "[" * 100_000):
        entries, problems = read(broken.encode())
        assert (entries, "not whole JSON" in problems[1]) == ([], True)


def test_one_bad_entry_on_a_line_of_json_loses_no_other():
    entries, problems = read(f"# a feed\n{json.dumps({'a': [NET, '192.0.2.040', ONE]})}".encode())
    assert (entries, list(problems)) == ([NET, ONE], [2])


def test_what_the_real_tools_save_is_blocked_as_they_block_it(replay, tmp_path):
    many = ", ".join(f"10.1.{number}.1" for number in range(100))
    ruleset = f"""table inet f {{
        set a {{ type ipv4_addr; flags interval; elements = {{ {NET}, {many} }} }}
        set b {{ type ipv4_addr; elements = {{ 198.51.100.9, {GOOD} }} }}
        chain c {{ type filter hook input priority 0; ip saddr @b accept; ip saddr @a drop
                   ip saddr {ONE} counter drop; }}
    }}"""
    sets = f"create a hash:net timeout 600\nadd a {NET}\nadd a 198.51.100.9 nomatch\nadd a {ONE}\n"
    with contextlib.closing(Namespace()) as host:
        host.run("nft", "-f", "-", input=ruleset)
        host.run("ipset", "restore", input=sets)
        commands = ("nft list ruleset", "nft -j list ruleset", "ipset save", "ipset list")
        saved = [host.run(*each.split()) for each in commands]
    for text in saved:
        (tmp_path / "list").write_text(text)
        judge = replay(block_files=[tmp_path / "list"])
        sources = ("198.51.100.8", ONE, "198.51.100.9", GOOD)
        assert [judge(sent_by(each)).split()[0] for each in sources] == ["drop"] * 2 + ["pass"] * 2
        assert all("is listed to allow" in each for each in judge.warnings), text


def test_nft_json_gives_the_entries_that_its_text_gives():
    ruleset = f"""table inet f {{
        set a {{ type ipv4_addr; flags interval, timeout
                 elements = {{ {NET}, 10.1.1.0-10.1.1.2, 10.2.2.2 timeout 1h comment "x" }} }}
        set b {{ type ipv4_addr; elements = {{ {GOOD} }} }}
        set ports {{ type inet_service; elements = {{ 22 }} }}
        set pairs {{ type ipv4_addr . inet_service; elements = {{ 10.9.9.9 . 22 }} }}
        map m {{ type ipv4_addr : verdict; elements = {{ 198.51.100.1 : accept, {ONE} : drop }} }}
        chain c {{ ip saddr != @b drop; ip6 saddr {{ {SIX}, 2002::1 }} log reject
                   ip daddr 10.6.0.0/16 drop; ip saddr 10.7.0.0/16 tcp dport 22 drop
                   ip saddr != 10.8.0.0/16 drop; counter; }}
    }}"""
    with contextlib.closing(Namespace()) as host:
        host.run("nft", "-f", "-", input=ruleset)
        text, document = (
            host.run("nft", flag, "list", "ruleset").encode() for flag in ("-n", "-j")
        )
    assert sorted(read(document)[0]) == sorted(read(text)[0])
    assert {ONE, SIX, "10.2.2.2", "198.51.100.2-198.51.100.255"} < set(read(document)[0])


NFT_KEYS = "set map rule name elem val type expr match left right op prefix addr len range drop"
NFT = st.recursive(
    st.sampled_from([ONE, "@a", "a", "ipv4_addr", "==", 24, None]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NFT_KEYS.split()), inner)
    ),
    max_leaves=6,
)


@given(st.lists(NFT, max_size=3))
def test_no_element_or_statement_breaks_the_reader_of_nft_json(parts):
    objects = [
        {"set": {"name": "a", "type": "ipv4_addr", "elem": parts}},
        {"rule": {"expr": parts}},
    ]
    entries, _ = read(json.dumps({"nftables": objects + parts}).encode())
    assert all(each.startswith("203.0.113.") for each in entries)


PREFIXES = st.builds(
    lambda address, bits: ipaddress.ip_network((0x0A000000 + address, 32 - bits), strict=False),
    st.integers(0, 63),
    st.integers(0, 6),
)


@given(st.lists(st.tuples(st.booleans(), PREFIXES), max_size=8))
def test_an_address_is_blocked_unless_a_narrower_line_allows_it(rules):
    text = "".join(f"{'allow' if allows else 'deny'} {net};\n" for allows, net in rules)
    entries = Snapshot(gzip.compress(text.encode())).entries()
    blocked = {address for _, first, last, *_ in entries for address in range(first, last + 1)}
    allowed = [net for allows, net in rules if allows]
    assert blocked == {
        int(address)
        for place, (allows, net) in enumerate(rules)
        for address in ([] if allows or (True, net) in rules[:place] else net)
        if not any(address in other and other.prefixlen > net.prefixlen for other in allowed)
    }


WORDS = " ".join([*BLOCKING.values(), *ALLOWING]).split()
JSON = st.recursive(
    st.sampled_from([NET, "x", "allow", 24, None, True, 1.5, "1.2.3", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["ip", "name", "start", "end", "len", "allow", NET]), inner
        )
    ),
    max_leaves=8,
)


@given(
    st.lists(st.sampled_from([*WORDS, *"\n" * 40]), max_size=12).map(" ".join)
    | JSON.map(json.dumps)
)
def test_no_mixture_of_formats_breaks_the_reader(text):
    entries, problems = read(text.encode())
    assert all(ipaddress.ip_address(each.partition("/")[0].partition("-")[0]) for each in entries)
    assert all(1 <= line <= text.count("\n") + 1 for line in problems)
