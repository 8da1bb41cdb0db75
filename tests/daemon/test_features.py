"""The manual's example feature, added to a copy of the package as the manual says."""

import json
import os
import re
import shutil
import socket

import pytest

from ebph.client import RequestError
from tests.support.harness import REPOSITORY
from tests.support.network import FAR

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


@pytest.fixture(scope="module")
def with_decoy(tmp_path_factory):
    """An environment in which the commands have the feature."""
    package = tmp_path_factory.mktemp("copy") / "ebph"
    for folder, place in {"ebph": "", "cli": "_cli", "bpf": "_bpf"}.items():
        shutil.copytree(REPOSITORY / folder, package / place)
    manual = (REPOSITORY / "docs/architecture.md").read_text()
    (package / "decoy").mkdir()
    (package / "decoy/__init__.py").touch()
    example = re.search(r"### Adding a feature.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    (package / "decoy/feature.py").write_text(example)
    listing = package / "daemon/features.py"
    # As the first, it is verified last, when the firewall has its new filter ready.
    text = listing.read_text().replace("    Profiles,\n", "    Decoy,\n    Profiles,\n")
    listing.write_text(f"from ebph.decoy.feature import Decoy\n{text}")
    return os.environ | {"PYTHONPATH": str(package.parent)}


@pytest.fixture
def wall(site, with_decoy):
    site.write_config()
    return site.ebphd("start", env=with_decoy)


def test_its_setting_method_status_event_and_metric_all_work(wall, with_decoy, tmp_path):
    daemon, decoy = wall.daemon, tmp_path / "decoy"
    decoy.touch()
    assert daemon.set("decoy.files", str(decoy)) == [str(decoy)]
    with pytest.raises(RequestError, match=r"did you mean 'decoy\.files'"):
        daemon.set("decoy.fiels", "[]")
    assert daemon.call("check_decoys") == {"decoys_changed": 0}
    os.utime(decoy, (1, 1))
    assert daemon.call("check_decoys") == {"decoys_changed": 1}
    assert daemon.status()["decoys_changed"] == 1
    assert daemon.event("decoy_changed")["file"] == str(decoy)
    schema = json.loads(daemon.admin("schema", env=with_decoy).stdout)
    assert schema["$defs"]["decoy_changed"]["description"] == "A decoy file was changed."
    daemon.set("metrics.listen", "127.0.0.1:9435")
    with wall.host.entered(), socket.create_connection(("127.0.0.1", 9435)) as scraper:
        scraper.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        assert "\nebph_decoys_changed_total 1.0\n" in scraper.makefile().read()
    daemon.paths.events.unlink()  # The real build's schema does not know that event.


def test_when_one_feature_refuses_a_reload_no_other_changes(wall, tmp_path):
    daemon, before = wall.daemon, wall.daemon.get()
    daemon.write_config(
        decoy={"files": str(tmp_path / "missing")},
        firewall={"interfaces": "wan0", "block": FAR[4]},
        flood={"enabled": True},
        signatures={"scans": "drop"},
        jails={"app": {"reports": True}},
        log={"keep": 1},
        metrics={"listen": "127.0.0.1:9435"},
    )
    with pytest.raises(RequestError, match="missing: No such file"):
        daemon.reload()
    status = daemon.status()
    assert daemon.get() == before
    assert (status["monitoring"], status["flood"], status["signatures"]) == (False, None, None)
    assert status["jails"] == []
    assert wall.reaches(FAR[4])
    wall.host.listen("127.0.0.1", 9435).close()

    (tmp_path / "missing").touch()
    daemon.reload()
    status = daemon.status()
    assert all(status[part] for part in ("monitoring", "flood", "signatures", "jails"))
    assert not wall.reaches(FAR[4])
