"""The metrics that the daemon serves, read by Prometheus's own parser."""

import contextlib
import http.client
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ebph.client import RequestError
from tests.support.alerts import HOSTILE
from tests.support.harness import PATIENCE, UNUSED_CALLS

pytestmark = pytest.mark.host_only
A = UNUSED_CALLS[0]


def test_prometheus_reads_the_metrics(site, new_program):
    ebph, program = site.daemon, new_program(HOSTILE)
    site.profiling = True
    site.start(block=["10.77.0.2"])

    def connect(port=9435):
        with site.host.entered():
            return socket.create_connection(("127.0.0.1", port), PATIENCE)

    def get(path):
        with contextlib.closing(http.client.HTTPConnection("host")) as connection:
            connection.sock = connect()
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    with pytest.raises(ConnectionRefusedError):
        connect()
    ebph.train(program, A)
    program.run(*UNUSED_CALLS[:30])
    ebph.event("anomaly")
    assert not site.reaches("10.77.0.2")
    ebph.set("metrics.listen", "127.0.0.1:9435")
    site.host.sockets += [connect() for _ in range(50)]  # they never say a word
    site.host.sockets[-1].send(b"\xff" * 20000)
    status, text = get("/metrics")
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert (status, get("/other")[0]) == (200, 404)
    assert samples["ebph_events_total", "high", "anomaly"] == 1
    assert samples["ebph_profiles", "normal"] == 1
    assert samples["ebph_events_total", "high", "new_access"] == 0
    assert samples["ebph_services", "normal"] == 0
    assert samples["ebph_packets_total", "block_list", "drop"] == 1
    assert "PRIORITY" not in text

    taken = site.host.listen("127.0.0.1").getsockname()[1]
    with pytest.raises(RequestError, match="already in use"):
        ebph.set("metrics.listen", f"127.0.0.1:{taken}")
    assert get("/metrics")[0] == 200
    ebph.reload()
    with pytest.raises(ConnectionRefusedError):
        connect()
