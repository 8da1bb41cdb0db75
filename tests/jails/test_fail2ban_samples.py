"""Every filter of Debian's fail2ban, in every mode, against the package's annotated logs."""

import json
import re
import shutil
import time
from datetime import datetime

import pytest

from ebph.bans import keys
from ebph.jails import native
from ebph.jails.filters import FilterFiles
from ebph.kernel.loader.headers import c_string

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
# The clock and the zone that the annotations assume.
NOW, ZONE = 1124013600_000, "CET-1CEST,M3.5.0,M10.5.0/3"


def holds(condition, name, options):
    """The annotations' conditions are Python. These are the forms that they take."""

    def term(text):
        subject, operator, wanted = re.fullmatch(r"(.+?) ?(==|!=| in ) ?(.+)", text).groups()
        value = name if subject == "name" else options.get(re.findall(r"'(\w+)'", subject)[0])
        return (value in re.findall(r"'([^']*)'", wanted)) != (operator == "!=")

    return all(map(term, (condition or "").split(" and "))) if condition else True


def annotated(path, name):
    """Yields each line with its place, its annotation and the options to try it under."""
    common, variants, expected = {}, [{}], {}
    for number, line in enumerate(path.read_bytes().split(b"\n"), 1):
        note = re.match(rb"#+ ?(failJSON|fileOptions|filterOptions|addFILE):(.+)", line)
        kind, value = (note[1], json.loads(note[2])) if note and not expected else (None, None)
        if kind == b"failJSON":
            expected = value
        elif kind == b"fileOptions":
            common = value
        elif kind == b"filterOptions":
            listed = [common | each for each in (value if isinstance(value, list) else [value])]
            variants = [each for each in listed if holds(each.get("test.condition"), name, each)]
        elif kind == b"addFILE":
            yield from annotated(path.with_name(value), name)
        elif expected or (line.strip() and not line.startswith(b"#")):
            for options in variants:
                if holds(expected.get("constraint"), name, options):
                    yield (path.name, number), line, expected, options
            expected = {}


def outcome(scanner, line, options):
    has_dates = options.get("logtype") != "journal"
    line = options.get("test.prefix-line", "").encode() + line + b"\n"
    if not scanner.scan(line, 0, len(line), NOW, has_dates)[0]:
        return None
    host, seconds = scanner.failures[0].host, scanner.failures[0].time // 1000
    found = keys.as_text(bytes(host)[: keys.SIZE]) if host.length else c_string(host.name).decode()
    return found, datetime.fromtimestamp(seconds)


def agrees(found, expected):
    if not found or not expected.get("match"):
        return bool(found) == bool(expected.get("match"))
    host, moment = found
    stamp = expected.get("time")
    is_on_time = not stamp or moment == datetime.strptime(stamp.split(".")[0], "%Y-%m-%dT%H:%M:%S")
    return host == expected.get("host", host).lower() and is_on_time


@pytest.mark.parametrize("package", ["fail2ban", "newest_fail2ban"])
def test_the_annotated_logs(request, package, monkeypatch, tmp_path):
    fail2ban = request.getfixturevalue(package)
    (tests,) = fail2ban.glob("usr/lib/python3*/*-packages/fail2ban/tests")
    folder = shutil.copytree(fail2ban / "etc/fail2ban/filter.d", tmp_path / "filter.d")
    for example in tests.glob("config/filter.d/zzz-*"):  # they include files of the source tree
        (folder / example.name).write_text(
            re.sub(r"\S*/common.conf", "common.conf", example.read_text())
        )
    filters = sorted(folder.glob("*.conf"))
    tried, differences = 0, {}
    with monkeypatch.context() as patch:
        patch.setenv("TZ", ZONE)
        time.tzset()
        for path in filters:
            log, scanners = tests / "files/logs" / path.stem, {}
            for place, line, expected, options in (
                annotated(log, path.stem) if log.is_file() else ()
            ):
                given = {k: v for k, v in options.items() if not k.startswith("test.")}
                if str(given) not in scanners:
                    files = FilterFiles(path.parent.parent, path.stem, given, in_journal=False)
                    scanners[str(given)] = native.Scanner(files.filter({}))
                found = outcome(scanners[str(given)], line, options)
                tried += 1
                if not agrees(found, expected):
                    differences.setdefault(place, []).append(
                        (path.stem, given, found, expected, line)
                    )
    time.tzset()
    print(f"{tried - sum(map(len, differences.values()))} of {tried} agree")
    assert (differences, tried > 1000) == ({}, True)
