"""What `fleet init` writes, as real servers take it."""

import asyncio
import json
import signal
import stat

import nats.errors
import pytest

from ebph.fleet.streams import STREAMS
from tests.support.harness import command, wait_for
from tests.support.lan import SERVER_PROGRAMS

pytestmark = pytest.mark.host_only
FORBIDDEN = [
    *("ebph.bans.hour.two", "ebph.hosts.two", "ebph.incidents.two", "ebph.answers.x.two"),
    *("ebph.orders.training.x", "ebph.orders.accept.x", "ebph.orders.revoke.two"),
    *("ebph.orders.bans.one", "ebph.questions.two", "_INBOX.two.x", "ebph.bans.hour.one.x"),
    *(f"$JS.API.STREAM.{verb}.EBPH_BANS" for verb in ("DELETE", "PURGE", "UPDATE", "MSG.DELETE")),
    *("$JS.API.STREAM.CREATE.OWN", "$JS.API.DIRECT.GET.EBPH_BANS", "$SYS.REQ.CLAIMS.UPDATE"),
    *(f"$JS.API.CONSUMER.{verb}.EBPH_BANS.two" for verb in ("CREATE", "DELETE", "MSG.NEXT")),
    "$JS.API.CONSUMER.CREATE.EBPH_BANS",
]


def stored(servers, stream):
    return servers.api(f"STREAM.INFO.{stream}", subjects_filter=">")["state"].get("subjects", {})


@pytest.mark.parametrize("release", SERVER_PROGRAMS)
def test_each_forbidden_write_is_refused_by_the_server(fleet, release):
    (two,) = fleet.start_servers(3, release).join("two")
    servers, errors = fleet.servers, []
    (own,) = servers.credentials("one")

    async def note(error):
        errors.append(str(error))

    async def misbehave(client):
        for subject in FORBIDDEN:
            await client.publish(subject, b"{}")
        for subject in (">", "_INBOX.two.>", "ebph.answers.>", "ebph.questions.two"):
            await client.subscribe(subject)
        batch = {
            "type": "bans",
            "version": 1,
            "sender": "x",
            "unbans": [{"address": "198.18.0.1", "time": 2**34, "anyones": True}],
        }
        await client.request("ebph.bans.hour.one", json.dumps(batch).encode(), 10)
        # A reader can be pointed at any subject, and a cluster then stores its messages there.
        for config, target in (
            ({"deliver_subject": "ebph.orders.bans.x"}, None),
            ({}, "ebph.orders.bans.y"),
        ):
            body = {
                "stream_name": "EBPH_BANS",
                "config": config | {"ack_policy": "none", "num_replicas": 1},
            }
            for _ in range(4):  # Each may land on another server.
                await client.request(
                    "$JS.API.CONSUMER.CREATE.EBPH_BANS.one", json.dumps(body).encode(), 10
                )
                if target:
                    await client.publish("$JS.API.CONSUMER.MSG.NEXT.EBPH_BANS.one", b"1", target)
                await asyncio.sleep(0.1)
                await client.request("$JS.API.CONSUMER.DELETE.EBPH_BANS.one", b"", 10)

    two.block("198.18.0.1", fleet=True, credentials=servers.administrator)
    servers.talk(misbehave, own, error_cb=note, inbox_prefix="_INBOX.one")
    for subject in FORBIDDEN:
        assert f'nats: permissions violation for publish to "{subject.lower()}"' in errors
    assert sum("violation for subscription" in each for each in errors) == 4
    assert stored(servers, "EBPH_BANS") == {"ebph.bans.hour.one": 1}
    orders = stored(servers, "EBPH_ORDERS")
    misplaced = orders.pop("ebph.bans.hour.one", 0)
    assert orders == {"ebph.orders.bans.two": 1}
    wait_for(lambda: two.link()["lost_fleet_malformed"] == misplaced)
    assert two.why("198.18.0.1")["verdict"] == "block"
    for stream in STREAMS:
        assert servers.api(f"STREAM.INFO.{stream.name}")["config"]["num_replicas"] == 3


def test_a_revoked_credential_is_shut_out_and_a_new_one_works(fleet):
    one, two = fleet.start_servers().join("one", "two")
    servers, kept = fleet.servers, one.credentials.read_bytes()
    stolen = fleet.folder / "stolen.creds"
    stolen.write_bytes(kept)
    one.change(fleet={"credentials": stolen})
    before = two.credentials.read_bytes()
    command(
        "ebph-admin", "fleet", "init", servers.folder, "--revoke", "one", "--host", "one", "two"
    )
    assert (one.credentials.read_bytes() != kept, two.credentials.read_bytes()) == (True, before)
    servers.processes[0].send_signal(signal.SIGHUP)
    wait_for(lambda: "refuses this host's credentials" in (one.link()["problem"] or ""))
    with pytest.raises(nats.errors.Error, match="Authorization"):
        servers.talk(lambda client: client.flush(), stolen)
    one.fail("198.18.0.1")
    stolen.write_bytes(one.credentials.read_bytes())
    two.awaits_ban("198.18.0.1")


def test_secrets_are_private_and_mistakes_are_named(tmp_path):
    folder = tmp_path / "a fleet"
    done = command("ebph-admin", "fleet", "init", folder, "--host", "a,b", "--host", "c.example")
    assert 'servers: ["tls://127.0.0.1:4222"]' in done.stdout
    assert sorted(each.stem for each in (folder / "hosts").iterdir()) == ["a", "b", "c.example"]
    files = [each for each in folder.rglob("*") if each.is_file()]
    assert {stat.S_IMODE(each.stat().st_mode) for each in files} == {0o600}
    for flags, message in (
        (["--server", "a.example", "b.example"], "two servers cannot"),
        (["--host", "../x"], "is no name for a host"),
        (["--server", "http://a"], "is not a server"),
        (["--revoke", "z"], "has no credential of z"),
    ):
        failed = command("ebph-admin", "fleet", "init", folder, *flags, check=False)
        assert (failed.returncode, message in failed.stderr) == (2, True), failed.stderr
