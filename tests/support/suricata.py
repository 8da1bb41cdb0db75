"""A real Suricata, unpacked by scripts/test.sh, which only ever reads a capture."""

import json
import platform
import subprocess

import pytest

from tests.support.harness import REPOSITORY
from tests.support.packets import pcap

ROOT = REPOSITORY / ".peers/suricata"


def run_suricata(folder, rules, records):
    """Writes eve.json in the folder, and returns its alerts. A record is as for `pcap`."""
    if not ROOT.is_dir():
        pytest.skip("needs Suricata; run scripts/test.sh")
    (folder / "in.rules").write_text("\n".join(rules))
    (folder / "in.pcap").write_bytes(pcap(records))
    libraries, settings = ROOT / f"usr/lib/{platform.machine()}-linux-gnu", ROOT / "etc/suricata"
    changes = {
        "classification-file": settings / "classification.config",
        "reference-config-file": settings / "reference.config",
        "threshold-file": settings / "threshold.config",
        "unix-command.enabled": "no",
        "mpm-algo": "ac",
    }
    invocation = [next(libraries.glob("ld-linux*")), "--library-path", libraries]
    invocation += [ROOT / "usr/bin/suricata", "-c", settings / "suricata.yaml", "-k", "none"]
    invocation += ["-r", folder / "in.pcap", "-S", folder / "in.rules", "-l", folder]
    invocation += ["--runmode=single", *(f"--set={key}={value}" for key, value in changes.items())]
    subprocess.run(invocation, check=True, capture_output=True)
    records = map(json.loads, (folder / "eve.json").read_text().splitlines())
    return [each for each in records if each["event_type"] == "alert"]
