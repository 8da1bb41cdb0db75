"""What a build offers its users, found through its public interfaces alone.

`record_release.py` saves this for a release, and the tests compare every later build with it.
"""

import argparse
import importlib
import inspect
import json
import re
import shutil
import socket
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import ebph.client
from tests.support.floods import flooding, forged
from tests.support.harness import REPOSITORY, UNUSED_CALLS, wait_for
from tests.support.jails import append, fail
from tests.support.network import FAR, HOST, PEER
from tests.support.packets import udp

RELEASES = REPOSITORY / "tests/data/releases"
EVERY_SETTING = REPOSITORY / "tests/data/every-setting.yaml"
# Stored files name paths, so these are the same on every machine. The tests mount it privately.
FOLDER = Path("/media")
CALM = f"repeat 140 {{ {UNUSED_CALLS[0]} }}"
DENSE = " ".join(UNUSED_CALLS[10:40])
# Their keys are data, and no part of the interface.
_OPEN_OBJECTS = ("params", "pairs", "content")
_NAMED_FILES = {
    "allow.txt": "192.0.2.210\n",
    "block.txt": "192.0.2.66 # a scanner\n",
    "auth.log": "",
    "fail2ban/jail.conf": "[gone]\nenabled = true\nfilter = gone\nlogpath = /media/auth.log\n",
    "m.py": 'def inspect(packet):\n    return "ban" if b"evil" in packet.payload else None\n',
    "a.rules": 'alert udp any any -> $HOME_NET 9 (msg:"Seen"; content:"evil"; sid:1; priority:1;)\n'
    "alert http any any -> any any (sid:2;)\n",
}


def commands():
    """Each command's flags and arguments, as `ebph-admin block --for` and the like."""

    def describe(name, parser):
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                for word, command in action.choices.items():
                    yield from describe(f"{name} {word}", command)
                continue
            traits = {"nargs": action.nargs, "required": action.required}
            for flag in action.option_strings or [action.metavar]:
                yield f"{name} {flag}", traits | {"choices": sorted(action.choices or ())}

    found = {}
    for script in distribution("ebph").entry_points.select(group="console_scripts"):
        found |= describe(script.name, importlib.import_module(script.module).build_parser())
    return found


def client():
    """The names in ebph.client, with the bases of its classes and the parameters of its methods."""
    found = {}
    for name in ebph.client.__all__:
        kind = getattr(ebph.client, name)
        found[name] = [base.__name__ for base in kind.__mro__ if not base.__name__.startswith("_")]
        found[f"{name} fields"] = [each for each in inspect.get_annotations(kind) if each[0] != "_"]
        for member, function in inspect.getmembers(kind, inspect.isfunction):
            if not member.startswith("_") or member in ("__init__", "__enter__", "__next__"):
                found[f"{name}.{member}"] = [
                    f"{each.kind.name} {each.replace(annotation=each.empty)}"
                    for each in inspect.signature(function).parameters.values()
                ]
    return found


def library():
    """What libebph.so exports, and what the two public headers declare."""
    table = ["nm", "-D", "--defined-only", Path(ebph.__file__).with_name("libebph.so")]
    found = re.findall(r" T (ebph_\w+)", subprocess.check_output(table, text=True))
    for header in ("libebph/libebph.h", "bpf/signatures/module.h"):
        text = re.sub(r"/\*.*?\*/", "", (REPOSITORY / header).read_text(), flags=re.DOTALL)
        lines = (" ".join(line.split()) for line in text.splitlines())
        found += [line for line in lines if line and not re.match(r"#(if|endif|include)", line)]
    return sorted(set(found))


def fields_in(value, path):
    """Yields each place in a JSON value, as `status.jails[].name: str`."""
    if value is not None:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"
    if isinstance(value, dict) and not path.endswith(_OPEN_OBJECTS):
        for name, inner in value.items():
            yield f"{path}.{name}"
            yield from fields_in(inner, f"{path}.{name}")
    elif isinstance(value, list):
        for inner in value:
            yield from fields_in(inner, f"{path}[]")


def write_named_files():
    for name, text in _NAMED_FILES.items():
        (FOLDER / name).parent.mkdir(exist_ok=True)
        (FOLDER / name).write_text(text)


class Tour:
    """Puts every feature of a daemon to work, and calls each method with each parameter."""

    def __init__(self, site, program):
        self.site, self.daemon, self.program = site, site.daemon, program
        self.fields, self.metrics = set(), set()

    def call(self, method, **params):
        result = self.daemon.call(method, **params)
        self.fields.update(fields_in(result, method))
        self.fields.update(f"{method}({name})" for name in params)
        return result

    def start(self):
        write_named_files()
        self.daemon.paths.config.write_text("")
        self.site.ebphd("start")
        self.defaults = self.call("get")
        shutil.copy(EVERY_SETTING, self.daemon.paths.config)
        self.call("reload", confirm_within="1h")
        self.call("status")
        self.call("confirm")
        self.settings = self.call("get")
        return self

    def use_profiles(self):
        self.program.run(CALM, "pause", CALM)
        exe = str(self.program)
        (key,) = (each["key"] for each in self.call("normalize", exe=exe))
        process = self.program.start(CALM, DENSE, "pause").paused()
        self.alert = self.daemon.event("anomaly", pid=process.pid)
        self.call("processes", threads=True)
        self.call("explain", pid=process.pid)
        self.call("accept", id=self.alert["id"])
        self.call("accept", id=self.alert["id"], undo=True)
        self.call("accept", id=self.alert["id"])
        for method in ("inspect", "explain", "export"):
            self.call(method, key=key, pid=None, exe=None, unit=None)
        self.call("explain", id=self.alert["id"])
        self.call("export", key=key, format="systemd")
        process.finish()
        self.key = key

    def use_other_profile(self, other):
        other.run(CALM)
        target = {"exe": str(other), "pid": None, "key": None, "unit": None}
        for method in ("normalize", "sensitize", "trust", "tolerize", "reset"):
            self.call(method, **target)
        self.call("import", profile=self.daemon.export_profile(**target), replace=True, **target)
        other.path.unlink()
        self.call("prune", unused_for="90d", dry_run=False)

    def use_network(self):
        self.call("block", addresses=["192.0.2.7"], duration="1h", reason="r", force=True)
        self.call("block", addresses=["192.0.2.8", "2001:db8::/64"], reason="r", automatic=True)
        self.call("allow", addresses=["192.0.2.9", "192.0.2.10"], duration="forever", reason="r")
        self.call("unblock", addresses=["192.0.2.7", "192.0.2.66"])
        self.call("disallow", addresses=["192.0.2.10"], force=True)
        append(FOLDER / "auth.log", *[fail("192.0.2.11")] * 2, fail("192.0.2.12"))
        with ebph.client.Reporter("app", self.daemon.paths.root) as reporter:
            reporter.address("192.0.2.13")
            self.daemon.event("ban", jail="app")
        self.daemon.event("ban", jail="ssh")
        self.site.peer.socket(FAR[4]).sendto(b"evil", (HOST[4], 9))
        self.daemon.event("ban", source="signature")
        trickle = self.site.peer.socket(PEER[4])

        def has_a_baseline():
            trickle.sendto(b"calm", (HOST[4], 7))
            return self.daemon.status()["flood"]["baselines"]

        wait_for(has_a_baseline, "a baseline")
        with flooding(self.site, forged(self.site, udp(5000, 7), source="192.0.2.14", count=1)):
            self.daemon.event("flood_start")
            wait_for(lambda: self.call("status")["flood"]["attacks"])
        for address in ("192.0.2.1", "192.0.2.11", "192.0.2.14", "192.0.2.66", "192.0.2.201"):
            self.call("why", address=address)
        self.call("lists", newest=10)
        self.call("signatures", skipped=True)
        for method in ("lists", "rules", "signatures"):
            self.call(method)

    def use_the_rest(self):
        self.call("get", key="log")
        self.call("set", key="log.keep", value=3)
        for method in ("profiles", "alerts", "off", "on", "reattach", "save", "reload"):
            self.call(method)
        with self.site.host.entered(), socket.create_connection(("127.0.0.1", 9435)) as scraper:
            scraper.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            page = scraper.makefile().read()
        self.metrics |= set(re.findall(r"^# TYPE (.*)", page, re.MULTILINE))
        samples = re.findall(r"^(ebph_\S+) ", page, re.MULTILINE)
        self.metrics |= {s for s in samples if not s.startswith(("ebph_events", "ebph_info"))}
        self.metrics |= {re.sub(r'="[^"]*"', "", sample) for sample in samples}

    def finish(self):
        """Comes last, since these take away what the rest has made."""
        self.call("relearn")
        self.call("subscribe", types=["rollback"], severity="high")
        self.daemon.close()
        self.call("stop", restarting=False)

    def surface(self):
        return {
            "commands": commands(),
            "client": client(),
            "library": library(),
            "api": sorted(self.fields),
            "metrics": sorted(self.metrics),
            "defaults": self.defaults,
            "settings": self.settings,
            "schema": json.loads(self.daemon.admin("schema").stdout),
        }


def stored_answers(daemon, key, event):
    """What a daemon says of the things that it stores. None of it changes with time."""
    explanation = daemon.explain(event)
    del explanation["commands"]  # They name the daemon's root.
    status = daemon.status()
    return {
        "inspect": daemon.inspect(key=key),
        "explain": explanation,
        "lists": [row for row in daemon.lists() if row["source"] != "flood"],
        "why": daemon.why("192.0.2.11"),
        "baselines": sorted(each["victim"] for each in status["flood"]["baselines"]),
    }


def differences(old, new, path=""):
    """Yields each place at which `new` lacks or changes something of `old`. It may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, value in old.items():
            if name in new:
                yield from differences(value, new[name], f"{path}.{name}")
            else:
                yield f"{path}.{name} is gone"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}[{number}]")
    elif old != new:
        yield f"{path} was {old!r}, and is {new!r}"
