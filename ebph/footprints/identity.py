"""Which service a unit, a container's first process or a listener is."""

import hashlib
import os
import re
from collections.abc import Sequence

from ebph import _cgroups
from ebph._text import decode
from ebph.footprints.footprint import Identity
from ebph.footprints.programs import INTERPRETERS, NO_SERVICES, SHELLS, family
from ebph.profiles.names import Name

_LONGEST_NAME = 200
_PEOPLES_UIDS = range(1000, 60000)
_SHORT_CONTAINER_ID = 12
# systemd makes an instance for each connection, and a unit for each command of systemd-run.
_PASSING_INSTANCE = re.compile(r"(?<=@)\d+-.*(?=\.service$)")
_PASSING_UNIT = re.compile(r"run-[a-z][0-9a-f]+(-i\d+)?\.service")
_OPTIONS_WITH_VALUE = {
    "java": "-cp -classpath --class-path -p --module-path --add-opens --add-exports --add-modules",
    "python": "-W -X",
    "node": "-r --require --import --loader --env-file",
    "ruby": "-I -r -C",
    "perl": "-I",
    "php": "-c -d -S",
}
_RUNTIMES = INTERPRETERS - SHELLS | {"java", "dotnet", "deno", "bun", "mono"}
# One script serves any application, which an argument names as module:callable.
_APPLICATION = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*(\(\))?")


def of_unit(unit: str) -> Identity | None:
    name = _PASSING_INSTANCE.sub("", decode(os.fsencode(unit)))
    # Debian's ssh.service is the server, and not the client of that name.
    if _PASSING_UNIT.fullmatch(name) or name.removesuffix(".service") in NO_SERVICES - {"ssh"}:
        return None
    return Identity("unit", name, name)


def of_container(program: Name, arguments: Sequence[bytes], cgroup: str | None) -> Identity:
    """Knows a container by its first program's profile and arguments, which outlast its id."""
    container = (
        _cgroups.describe(cgroup).container or os.path.basename(cgroup or "") or program.comm
    )
    is_id = re.fullmatch("[0-9a-f]{64}", container)
    name = f"{program.comm}@{container[:_SHORT_CONTAINER_ID]}" if is_id else container
    key = program.key() + hashlib.sha256(b"\0".join(arguments)).hexdigest()[:12]
    return Identity("container", key, name[:_LONGEST_NAME], container[:_LONGEST_NAME])


def of_listener(
    program: Name, arguments: Sequence[bytes], folder: str, uid: int, run_by: bytes = b""
) -> Identity | None:
    """Knows a listener by its path, and an interpreter by what it runs in its working `folder`.

    One that is run through a link of another name is shown by that name.
    """
    exe, words = os.fsdecode(program.program), list(map(os.fsdecode, arguments))
    files, name = [exe], exe
    if not program.is_script and is_runtime(exe):
        code, is_file = code_of(exe, words[1:])
        files += [os.path.normpath(os.path.join(folder, code))] * is_file
        name = files[-1] if is_file else f"{os.path.basename(exe)} {code}".strip()
    if os.path.basename(files[-1]) in NO_SERVICES:
        return None
    if program.is_script or name != exe:
        name = " ".join([name, *filter(_APPLICATION.fullmatch, words[1:])][:2])
    root = "" if program.root_kind == "host" else program.key()
    shown = decode(os.fsencode(name))[:_LONGEST_NAME]
    # A server may listen before or after it takes a system account, so only people are told apart.
    user = f"{uid}:" if uid in _PEOPLES_UIDS else ""
    key = user + root + _without_versions(shown)
    is_renamed = os.path.basename(run_by) not in (b"", os.path.basename(program.path))
    if is_renamed and name == exe and not program.applet:
        shown = decode(run_by if run_by.startswith(b"/") else os.path.basename(run_by))
    return Identity("program", key, shown[:_LONGEST_NAME], None, () if root else tuple(files))


def _without_versions(path: str) -> str:
    """Returns the same for /srv/shop/releases/41/app.js as for the release that follows it."""
    path = re.sub(r"(?<=/nix/store/)\w{32}(-[^/]+?)(?:-[0-9][^/]*)?/", r"*\1/", path)
    path = re.sub(r"(?<=/snap/)([^/]+)/x?[0-9]+/", r"\1/*/", path)
    return re.sub(r"(?<=/)(releases?|versions|builds|deploys|deployments)/[^/]+/", r"\1/*/", path)


def is_runtime(exe: str) -> bool:
    return family(exe) in _RUNTIMES and "fpm" not in os.path.basename(exe)


def code_of(exe: str, words: list[str]) -> tuple[str, bool]:
    """Returns the script, jar, module or main class, and whether that is a file."""
    runtime = family(exe)
    with_value = _OPTIONS_WITH_VALUE.get(runtime.removesuffix("js"), "").split()
    remaining = iter(words)
    for word in remaining:
        if word in ("-m", "--module", "-t"):
            return f"{word} {next(remaining, '')}", False
        if word in with_value:
            next(remaining, None)
        elif word in ("-c", "-e", "-r", "--eval"):
            digest = hashlib.sha256(os.fsencode(next(remaining, ""))).hexdigest()
            return f"{word} {digest[:8]}", False
        elif word == "-jar":
            return next(remaining, ""), True
        elif word and not word.startswith(("-", "@")) and word != "run":
            return word, runtime != "java" or word.endswith(".java")
    return "", False
