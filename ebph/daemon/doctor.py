"""What this host lacks for ebpH, and how to get it."""

import contextlib
import grp
import os
import platform
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from ebph import _cgroups
from ebph._errors import Failure, explain_os_error
from ebph._paths import Paths
from ebph.client import Client, Error
from ebph.daemon import instance
from ebph.daemon.features import SCHEMA, check_config
from ebph.kernel.loader import libbpf
from ebph.kernel.loader.bcc_package import find_bcc
from ebph.kernel.loader.btf import VMLINUX
from ebph.kernel.loader.calls import ARCH, ARCHITECTURES
from ebph.kernel.loader.layout import const
from ebph.kernel.loader.pins import Pins
from ebph.kernel.monitor.enforcers import Method, methods_by_action
from ebph.kernel.monitor.footprints import try_hooks
from ebph.kernel.monitor.programs import try_loading
from ebph.kernel.monitor.uprobes import LIBEBPH, UPROBE_SOURCE
from ebph.kernel.network.packet_filter import FilterMaps, Image, Programs, compile_filter
from ebph.signatures import pcre
from ebph.signatures.pcre import Pcre
from ebph.signatures.settings import SignatureSettings
from ebph.signatures.signature_set import SignatureSet
from ebph.signatures.sources import Sources


class _Shortfall(Failure):
    """The host lacks something without which ebpH still runs, but does less."""


def _require(condition: object, found: str, remedy: str, kind: type[Failure] = Failure) -> str:
    if not condition:
        raise kind(remedy)
    return found


def _kernel() -> str:
    release = platform.release()
    version = tuple(map(int, re.findall(r"\d+", release)[:2]))
    _require(ARCH in ARCHITECTURES, "", f"{ARCH} is not supported; use x86-64 or arm64")
    return _require(
        version >= (6, 1), f"{release} on {ARCH}", f"{release} is too old; boot 6.1 or later"
    )


def _libraries() -> str:
    libbpf.library()
    return _require(LIBEBPH.exists(), "libbpf and libebph", f"{LIBEBPH} is missing; reinstall ebpH")


def _pcre2() -> str:
    try:
        pcre.check(Pcre(b"", "", False))
    except ValueError as error:
        raise _Shortfall(f"no jail or pcre can run: {error}") from error
    return "available"


def _bpffs() -> str:
    available = "\tbpf\n" in Path("/proc/filesystems").read_text()
    return _require(available, "available", "boot a kernel with CONFIG_BPF_SYSCALL")


def _group() -> str:
    try:
        grp.getgrnam("ebph")
    except KeyError:
        raise _Shortfall("only root can read events; run groupadd --system ebph") from None
    return "its members can read events"


def _package_manager() -> str:
    found = [name for name in ("dpkg-query", "rpm", "pacman") if shutil.which(name)]
    remedy = "nothing vouches for upgrades; run ebph-admin trust after each"
    return _require(found, ", ".join(found), remedy, _Shortfall)


class _Examination:
    """The checks of one host, in the order in which they must run."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._lsm_loads = False
        self._refusal: Method = "report"

    def checks(self) -> dict[str, Callable[[], str]]:
        return {
            "privileges": lambda: _require(os.geteuid() == 0, "root", "run as root, with sudo"),
            "kernel": _kernel,
            "BTF": lambda: _require(
                VMLINUX.exists(), str(VMLINUX), "boot a kernel with CONFIG_DEBUG_INFO_BTF"
            ),
            "uprobes": lambda: _require(
                UPROBE_SOURCE.exists(), "available", "boot a kernel with CONFIG_UPROBE_EVENTS"
            ),
            "bpffs": _bpffs,
            "libraries": _libraries,
            "PCRE2": _pcre2,
            "BCC": lambda: str(find_bcc()),
            "programs": self._programs,
            "footprints": self._footprints,
            "packet filter": self._packet_filter,
            "configuration": self._configuration,
            "refusal": self._access_refusal,
            "exec refusal": self._exec_refusal,
            "cgroup v2": lambda: _require(
                _cgroups.mount_point(),
                str(_cgroups.mount_point()),
                "units and --cgroup need it; boot with systemd.unified_cgroup_hierarchy=1",
                _Shortfall,
            ),
            "packages": _package_manager,
            "group ebph": _group,
            "daemon": self._daemon,
        }

    def _programs(self) -> str:
        _require(os.geteuid() == 0, "", "not tried; run as root")
        self._lsm_loads = try_loading(self._paths.cache)
        return "they compile, and the kernel accepts them"

    def _footprints(self) -> str:
        _require(os.geteuid() == 0, "", "not tried; run as root", _Shortfall)
        try:
            hooks, self._refusal = try_hooks(self._paths.cache)
        except OSError as error:
            raise _Shortfall(f"footprints cannot run: {explain_os_error(error)}") from error
        holes = (
            "tracepoints: renames, links, deletions and 32-bit opens are judged by the path given,"
            " and io_uring only in part; see the threat model. To close these holes, boot a kernel"
            " that loads fentry programs and has CONFIG_SECURITY_PATH"
        )
        return _require(
            hooks == "fentry",
            "fentry: each access is seen as the kernel makes it",
            holes,
            _Shortfall,
        )

    def _packet_filter(self) -> str:
        _require(os.geteuid() == 0, "", "not tried; run as root", _Shortfall)
        image = Image()
        image.parameters[const.POLICY_DROPS] = True
        try:
            with contextlib.closing(FilterMaps(compile_filter(self._paths.cache))) as maps:
                Programs(maps, image).close()
        except OSError as error:
            raise _Shortfall(f"the firewall cannot run: {explain_os_error(error)}") from error
        return "it compiles, and the kernel accepts it"

    def _configuration(self) -> str:
        config = SCHEMA.load(self._paths.config)
        check_config(config)
        # A daemon would start without them, which is nothing to call healthy.
        if (signatures := SCHEMA.build(config, SignatureSettings)).is_on:
            SignatureSet(signatures, Sources(signatures, {}))
        return (
            str(self._paths.config) if self._paths.config.exists() else "none; using the defaults"
        )

    def _access_refusal(self) -> str:
        methods, lead = methods_by_action(self._refusal), "with response.on_high: refuse"
        with contextlib.suppress(Error), Client(self._paths.root, timeout=5) as client:
            in_force = client.status().get("refusal", {})
            if set(in_force.values()) - {"report"}:
                methods, lead = in_force, "in force"
        found = f"{lead}: " + ", ".join(f"{action} {method}" for action, method in methods.items())
        remedy = (
            f"{found}. To refuse them all with EPERM, boot a kernel that loads fentry programs and"
            " has CONFIG_SECURITY_PATH"
        )
        return _require("report" not in methods.values(), found, remedy, _Shortfall)

    def _exec_refusal(self) -> str:
        try:
            with Client(self._paths.root, timeout=5) as client:
                by_lsm = client.status()["exec_refusal"] == "lsm"
        except Error:
            active = Path("/sys/kernel/security/lsm")
            by_lsm = self._lsm_loads and (not active.exists() or "bpf" in active.read_text())
        remedy = (
            "kill: a refused process is killed before the new program runs. For EPERM instead,"
            " boot a kernel with CONFIG_BPF_LSM and add bpf to its lsm= list"
        )
        return _require(by_lsm, "lsm: a refused exec returns EPERM", remedy, _Shortfall)

    def _daemon(self) -> str:
        _require(os.geteuid() == 0, "", "not checked; run as root", _Shortfall)
        if pid := instance.holder(self._paths):
            return f"running as PID {pid}"
        remedy = "dead, with its programs still at work; run ebphd start, or ebphd stop"
        return _require(not Pins(self._paths).exist(), "not running", remedy, _Shortfall)


class CheckResult(Struct):
    """What one check found. Its status is ok, warning or failed."""

    check: str
    status: str
    detail: str


def examine(paths: Paths) -> list[CheckResult]:
    results = []
    for name, check in _Examination(paths).checks().items():
        try:
            status, detail = "ok", check()
        except Failure as error:
            status, detail = "warning" if isinstance(error, _Shortfall) else "failed", str(error)
        except OSError as error:
            status, detail = "failed", explain_os_error(error)
        results.append(CheckResult(name, status, detail))
    return results
