"""The Python client, while its daemon comes and goes."""

import os

import pytest

from ebph.client import Client, NotRunning, RequestError

pytestmark = pytest.mark.host_only


def test_the_client_outlasts_a_restart_under_a_deep_root(own_daemon, tmp_path):
    daemon = own_daemon(tmp_path / ("deep" * 40))
    with Client(daemon.paths.root) as client:
        with pytest.raises(NotRunning):
            client.status()
        daemon.start()
        first = client.status()["pid"]
        daemon.admin("restart")
        assert client.status()["pid"] != first
        with pytest.raises(RequestError, match="not being monitored"):
            client.inspect(pid=os.getppid())
