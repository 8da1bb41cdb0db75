"""Profiles as a seccomp filter: an OCI document, or a systemd drop-in."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from errno import ENOSYS, EPERM

from ebph._text import printable
from ebph.kernel.loader.calls import ARCH, call_names
from ebph.kernel.loader.layout import const, struct
from ebph.profiles.catalog import STATUSES, ProfileEntry
from ebph.profiles.pairs import Pairs
from ebph.profiles.results import ExportedFilter

FORMATS = ("seccomp", "systemd")
# A profile never holds the exec that starts it or a return from a handler, and an adopted process
# showed neither its start nor its end. A container's runtime makes a few after it sets the filter.
_ALWAYS = """
    execve access faccessat arch_prctl brk mmap mprotect munmap openat read pread64 close fstat
    newfstatat set_tid_address set_robust_list rseq prlimit64 getrandom readlink readlinkat
    rt_sigaction rt_sigprocmask rt_sigreturn restart_syscall futex exit exit_group
    write getpid fcntl fstatfs getdents64 epoll_ctl epoll_pwait gettid nanosleep sched_yield
"""
# What the C library calls for a thread, of which a short training may have missed the end.
_FOR_THREADS = {"clone", "madvise"}
# Each newer call, and those that a library falls back on. It does so only on ENOSYS, which the
# program may have been getting all through its training, from an older kernel or another filter.
_FALLBACKS = {
    "clone3": "clone fork vfork",
    "close_range": "close",
    "epoll_pwait2": "epoll_wait epoll_pwait",
    "faccessat2": "access faccessat",
    "fchmodat2": "chmod fchmodat",
    "openat2": "openat",
    "renameat2": "rename renameat",
    "statx": "stat lstat fstat newfstatat",
}
# By the prefix of a call's name: what OCI calls its ABI, and what systemd does.
_ABIS = {
    "": {"x86_64": ("SCMP_ARCH_X86_64", "native"), "arm64": ("SCMP_ARCH_AARCH64", "native")}[ARCH],
    "i386": ("SCMP_ARCH_X86", "x86"),
    "x32": ("SCMP_ARCH_X32", "x32"),
    "arm": ("SCMP_ARCH_ARM", "arm"),
}


def _normal_calls(profile: struct.profile, pairs: Pairs) -> set[str]:
    """Returns the names of the calls to allow.

    Once the profile has been normal, `train` may hold anomalies, so they come from `test`.
    """
    matrix = pairs.test if profile.was_normal else pairs.train
    paired = {call for *cell, _ in pairs.cells(matrix) for call in cell}
    return {call_names()[call] for call in (*paired, *pairs.ignored)}


def _is_nameless(name: str) -> bool:
    return bool(re.search(r"(^|:)(private_)?(syscall_\d+|invalid)$", name))


def _warnings(entry: ProfileEntry, profile: struct.profile, calls: set[str]) -> Iterator[str]:
    exe = entry.origin.exe
    if profile.state != const.STATE_NORMAL:
        basis = "what was normal before" if profile.was_normal else "what it has learned so far"
        yield f"{exe} is not yet normal but in {STATUSES[profile.state]}; this allows {basis}"
    if not calls & {"arch_prctl", "set_tid_address"}:  # a runtime's first calls
        yield f"{exe} was never seen to start; restart it and retrain, or the filter may stop it"
    if calls & {"execve", "execveat"}:
        yield f"{exe} runs programs, which inherit the filter; their calls must be in it too"
    if any(call.startswith("io_uring") for call in calls):
        yield f"{exe} uses io_uring, whose operations seccomp does not filter"
    if nameless := sorted(filter(_is_nameless, calls)):
        yield f"{exe} makes calls that have no name, and are left out: {', '.join(nameless[:10])}"


def export(
    format: str, profiles: Mapping[ProfileEntry, tuple[struct.profile, Pairs]]
) -> ExportedFilter:
    """Returns a filter that allows the calls of all these profiles, such as a unit's."""
    calls, warnings = set[str](), list[str]()
    for entry, (profile, pairs) in profiles.items():
        own = _normal_calls(profile, pairs)
        warnings += _warnings(entry, profile, own)
        calls |= own
    newer = {call for call, older in _FALLBACKS.items() if calls.intersection(older.split())}
    calls |= _FOR_THREADS if calls & {"clone", "clone3"} else set()
    calls |= set(_ALWAYS.split()).intersection(call_names())
    split = [call.rpartition(":") for call in calls if not _is_nameless(call)]
    prefixes = sorted({prefix for prefix, _, _ in split} & _ABIS.keys())
    names = {name.removeprefix("private_") for prefix, _, name in split if prefix in _ABIS}
    if len(prefixes) > 1:
        names |= {"sigreturn", "mmap2", "fstat64", "set_thread_area", "ugetrlimit", "statx"}
    abis = [_ABIS[prefix] for prefix in prefixes]
    allowed, missing = sorted(names), sorted(newer - names)
    if format == "seccomp":
        return ExportedFilter(
            format, _oci_document(allowed, missing, [oci for oci, _ in abis]), warnings
        )
    drop_in = _drop_in(allowed, missing, [systemd for _, systemd in abis], profiles)
    return ExportedFilter(format, drop_in, warnings)


def _oci_document(
    allowed: list[str], missing: list[str], architectures: list[str]
) -> dict[str, object]:
    rules: list[dict[str, object]] = [{"names": allowed, "action": "SCMP_ACT_ALLOW"}]
    if missing:
        rules.append({"names": missing, "action": "SCMP_ACT_ERRNO", "errnoRet": ENOSYS})
    return {
        "defaultAction": "SCMP_ACT_ERRNO",
        "defaultErrnoRet": EPERM,
        "architectures": architectures,
        "syscalls": rules,
    }


def _drop_in(
    allowed: list[str],
    missing: list[str],
    architectures: list[str],
    entries: Iterable[ProfileEntry],
) -> str:
    lines = [
        # The full stop keeps a backslash in a name from joining the next line to the comment.
        *(f"# The normal calls of {printable(entry.origin.exe)}." for entry in entries),
        "[Service]",
        "SystemCallFilter=",  # or the unit's own list would be added to this one
        *(f"SystemCallFilter={line}" for line in textwrap.wrap(" ".join(allowed), 80)),
        *(f"SystemCallFilter=~{name}:ENOSYS" for name in missing),
        f"SystemCallArchitectures={' '.join(architectures)}",
        "SystemCallErrorNumber=EPERM",
    ]
    return "".join(f"{line}\n" for line in lines)
