"""Properties of all that is read from other hosts, from users and from the disk."""

import contextlib
import json
import math
import time
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput
from ebph.bans import keys
from ebph.bans.sharing import NewBan, PacketScope
from ebph.fleet import incidents, messages, outbox, streams
from ebph.fleet.bans import changes_in
from ebph.fleet.credentials import read_credentials
from ebph.fleet.messages import BanBatch, Heartbeat, IncidentList, Order, Unreadable
from ebph.fleet.provisioning import FleetFolder
from ebph.fleet.pulling import StoredMessage
from ebph.fleet.settings import NAME, parse_server
from ebph.incidents.case import Case
from ebph.incidents.results import Incident

pytestmark = pytest.mark.host_only
KEYS = st.one_of(
    st.binary(min_size=4, max_size=4).map(lambda raw: keys.MAPPED_PREFIX + raw + b"\x80"),
    st.binary(min_size=7, max_size=7).map(lambda raw: b"\x20" + raw + bytes(8) + b"\x40"),
)
RANGES = st.lists(st.tuples(st.integers(0, 65535), st.integers(0, 65535)).map(sorted).map(tuple))
SCOPES = st.builds(PacketScope, st.sampled_from([(), (6,), (6, 17)]), RANGES.map(tuple))
BANS = st.builds(
    NewBan, KEYS, st.text(), st.sampled_from([2e9, math.inf]), st.text(max_size=60), SCOPES
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


def received(data):
    stored = StoredMessage("ebph.bans.day.web~1", data, 1, time.time())
    return changes_in(messages.decode(data, BanBatch, streams.BANS.largest), stored, is_order=False)


@given(st.lists(BANS, min_size=1, max_size=4), st.integers(1, 80))
def test_bans_arrive_as_they_left_in_messages_that_fit(bans, copies):
    now, bans = time.time(), bans * copies
    items = [outbox.item_of_ban(ban, now) for ban in bans]
    arrived = [each for parcel in outbox.parcels_of(items, "me") for each in received(parcel.data)]
    assert [(each.key, each.jail, each.origin) for each in arrived] == [
        (b.key, b.jail, "web.1") for b in bans
    ]
    for each, ban in zip(arrived, bans, strict=True):
        assert each.expires == pytest.approx(min(ban.expires, now + streams.LONGEST_BAN), abs=0.01)
        assert json.loads(each.scope)[1] == sorted(map(list, set(ban.scope.ports)))


@given(
    st.sampled_from(["address", "reason", "added", "expires", "jail", "protocols", "ports"]), JSON
)
def test_any_value_in_a_ban_is_taken_within_the_limits_or_refused(field, value):
    ban = {"address": "192.0.2.1", "reason": "", "added": 1, "expires": None} | {field: value}
    with contextlib.suppress(Unreadable):
        (taken,) = received(
            json.dumps({"type": "bans", "version": 1, "sender": "x", "bans": [ban]}).encode()
        )
        assert outbox.host_may_ban(taken.key)
        assert taken.expires < time.time() + streams.LONGEST_BAN + 100


@given(st.binary() | JSON.map(lambda value: json.dumps({"version": 1, "type": value}).encode()))
def test_anything_else_is_refused_by_name(data):
    for type in (Order, Heartbeat, IncidentList):
        with pytest.raises(Unreadable):
            messages.decode(data, type, 1000)
    with pytest.raises(Unreadable):
        messages.unpack(data, list[int])


def test_a_packed_document_cannot_swell_without_limit():
    with pytest.raises(Unreadable, match="over 16 MiB"):
        messages.unpack(zlib.compress(b" " * (17 << 20)), list[int])


@given(st.from_regex(NAME, fullmatch=True))
def test_a_name_is_one_word_of_a_subject(name):
    subject = streams.subject_of("hosts", name)
    assert (subject.count("."), streams.name_in(subject)) == (2, name)


@given(st.text(alphabet="tlsna:/[]@.127 h0", max_size=24))
def test_a_server_is_refused_or_reads_back_and_needs_tls_off_loopback(text):
    with contextlib.suppress(ValueError):
        server = parse_server(text)
        assert server.is_tls or server.is_loopback
        assert [parse_server(str(server))] == [server]


@given(st.text(), st.integers(1, 2500))
def test_a_list_of_incidents_fits_and_keeps_the_high_ones(title, count):
    def case(number):
        moment, severity = "2026-03-01T14:02:14Z", "low" if number < count - 1 else "high"
        return Case(
            Incident(f"{number:012x}", severity, title * 50 + "\udc80", "s", moment, moment), 0
        )

    data, left_out = incidents.as_list(
        map(case, range(0, count, 1 if count > 2490 else count - 1 or 1))
    )
    rows = messages.decode(data, IncidentList, streams.INCIDENTS.largest).incidents
    assert rows[0].severity == "high"
    assert len(rows) + left_out == (count if count > 2490 else min(count, 2))


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    FleetFolder(folder, []).provision(["web.1"], [])
    return folder / "hosts/web.1.creds"


def test_credentials_survive_an_editor(credentials):
    wanted, text = read_credentials(credentials), credentials.read_text()
    assert (wanted.host, "BEGIN CERTIFICATE" in wanted.authority) == ("web.1", True)
    for variant in ("\ufeff" + text.replace("\n", "\r\n"), text.replace("\n", "  \n  ").rstrip()):
        (edited := credentials.with_name("edited")).write_bytes(variant.encode())
        assert read_credentials(edited) == wanted


@given(st.integers(0, 1400), st.binary(max_size=3))
def test_damaged_credentials_are_read_or_refused_by_name(credentials, place, junk):
    content, damaged = credentials.read_bytes(), credentials.with_name("damaged")
    damaged.write_bytes(content[:place] + junk + content[place + 1 :])
    try:
        assert read_credentials(damaged).seed == read_credentials(credentials).seed
    except BadInput as error:
        assert "is not a NATS credentials file" in str(error)
