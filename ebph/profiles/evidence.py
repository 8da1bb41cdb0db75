"""Which of a service's anomalous calls ordinary trouble does not explain.

Load, a dead backend and a runtime's housekeeping make many new pairs, but of a few kinds of call.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import cache
from typing import Literal, NamedTuple

from ebph.kernel.loader.calls import call_names, weighty_calls
from ebph.kernel.loader.layout import struct
from ebph.profiles.pairs import Cells, Pairs

CallClass = Literal["ordinary", "inquiry", "file", "rare", "weighty"]
ENOUGH = 4  # points
_POINTS: dict[CallClass, int] = {"inquiry": 1, "file": 2, "rare": 2, "weighty": ENOUGH}
_MANY_TIMES = 8  # A call that is made so often counts twice.

_ORDINARY = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close close_range
    sendfile splice tee copy_file_range readahead fadvise64 fsync fdatasync sync_file_range syncfs
    ftruncate fallocate flock fcntl ioctl dup dup2 dup3 pipe pipe2 socketpair eventfd eventfd2
    accept accept4 shutdown recvfrom recvmsg recvmmsg sendto sendmsg sendmmsg getsockopt setsockopt
    getsockname getpeername select pselect6 poll ppoll epoll_create epoll_create1 epoll_ctl
    epoll_wait epoll_pwait epoll_pwait2 io_uring_enter io_submit io_getevents io_pgetevents
    stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    brk mmap munmap mremap mprotect pkey_mprotect madvise mincore msync mbind membarrier
    shmat shmdt shmctl semop semtimedop semctl
    time gettimeofday clock_gettime clock_getres times getrusage nanosleep clock_nanosleep alarm
    setitimer getitimer timer_create timer_settime timer_delete timerfd_create timerfd_settime pause
    rt_sigaction rt_sigprocmask rt_sigsuspend rt_sigtimedwait rt_sigpending sigaltstack signalfd
    signalfd4 kill tgkill futex futex_waitv sched_yield sched_getaffinity sched_setaffinity getcpu
    clone clone3 fork vfork exit exit_group wait4 waitid set_robust_list set_tid_address rseq
    arch_prctl prctl getpid gettid getrandom getcwd
"""
_URING_ORDINARY = """
    read write readv writev read_fixed write_fixed close fsync poll_add poll_remove timeout
    timeout_remove link_timeout async_cancel accept send recv sendmsg recvmsg shutdown epoll_ctl
"""
# Libraries ask these in passing. It takes several of them to look like someone looking around.
_INQUIRIES = """
    getuid geteuid getgid getegid getresuid getresgid getgroups getppid getpgrp getpgid getsid uname
    sysinfo getrlimit setrlimit prlimit64 getpriority setpriority capget umask chdir fchdir setsid
    setpgid sched_getparam sched_getscheduler pidfd_open
"""
_FILES = """
    open openat openat2 creat getdents getdents64 mkdir mkdirat rmdir unlink unlinkat rename
    renameat renameat2 link linkat symlink symlinkat truncate chown fchown lchown fchownat utime
    utimes utimensat getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr
"""
_CHMODS = ("chmod", "fchmod", "fchmodat", "fchmodat2")
LISTINGS = ("getdents", "getdents64")
# Beside files, a footprint judges these by their targets, which says more than their pairs do.
_IN_FOOTPRINT = """
    execve execveat socket connect bind listen ptrace process_vm_writev mount unshare setns bpf
    setuid setreuid setresuid setgid setregid setresgid setgroups init_module finit_module
"""
# PAM makes these for a user whom it has let in, which a server may not see in all its training.
_LETTING_IN = """
    capset keyctl add_key setfsuid setfsgid chroot seccomp vhangup setuid setreuid setresuid setgid
    setregid setresgid setgroups
"""
_HOUSEKEEPING = "brk mmap munmap mremap mprotect madvise getrandom sched_yield futex"
_RECONNECTING = ("socket", "connect", "bind")  # A resolver binds a netlink socket.


@cache
def _classes() -> tuple[CallClass, ...]:
    named: dict[str, CallClass] = {
        f"io_uring:{each}": "ordinary" for each in _URING_ORDINARY.split()
    }
    named |= dict.fromkeys(_ORDINARY.split(), "ordinary")
    named |= dict.fromkeys(_INQUIRIES.split(), "inquiry")
    named |= dict.fromkeys(_FILES.split(), "file")
    weighty = set(weighty_calls())
    return tuple(
        "weighty" if call in weighty else named.get(name.removeprefix(_abi(name)), "rare")
        for call, name in enumerate(call_names())
    )


def _abi(name: str) -> str:
    return "" if name.startswith("io_uring:") else "".join(name.rpartition(":")[:2])


def _plain_name(call: int) -> str:
    return call_names()[call].rpartition(":")[2]


def is_ordinary(call: int) -> bool:
    return _classes()[call] == "ordinary"


def is_housekeeping(calls: Collection[int]) -> bool:
    """Returns whether there are any, and all are calls that a runtime makes at any moment."""
    return bool(calls) and all(_plain_name(call) in _HOUSEKEEPING.split() for call in calls)


class OddCall(NamedTuple):
    """An anomalous call that is not of the ordinary kinds."""

    event: struct.event
    makes_executable: bool = False
    folder: str | None = None  # the one that it lists

    @property
    def is_out_of_place(self) -> bool:
        """Returns whether most of its pairs are missing, as they are not after a stray call."""
        return bool(4 * self.event.missing.bit_count() >= 3 * self.event.filled.bit_count())


class Weighing(NamedTuple):
    """The calls that are left unexplained, and what they add up to."""

    calls: list[OddCall]
    points: int
    has_new_power: bool  # One of them is weighty, and the program has never made it.

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(call_names()[each.event.call] for each in self.calls))


class Scales(NamedTuple):
    """Weighs a service's calls. `knows_folder` is None unless a footprint judges the service."""

    pairs: Pairs
    knows_folder: Callable[[str], bool] | None
    has_failing_peer: bool
    takes_logins: bool

    def _is_judged_elsewhere(self, call: int) -> bool:
        name = _plain_name(call)
        is_on_files = _classes()[call] == "file" or name in _CHMODS
        return bool(self.knows_folder) and (is_on_files or name in _IN_FOOTPRINT.split())

    def _class_of(self, odd: OddCall) -> CallClass:
        call = odd.event.call
        name, found = _plain_name(call), _classes()[call]
        if odd.makes_executable:
            return "weighty"
        if self.knows_folder and odd.folder and not self.knows_folder(odd.folder):
            return "weighty"
        if self._is_judged_elsewhere(call):
            return "ordinary"
        if self.takes_logins and (found == "inquiry" or name in _LETTING_IN.split()):
            return "ordinary"
        if self.has_failing_peer and (found == "file" or name in _RECONNECTING):
            return "ordinary"
        return "file" if name in _CHMODS else found

    def weigh(self, oddities: Iterable[OddCall], has_repeats: bool) -> Weighing:
        calls, times, has_new_power = [], Counter[tuple[int, CallClass]](), False
        for odd in oddities:
            found, is_new = self._class_of(odd), not self.pairs.is_normal_call(odd.event.call)
            is_telling = odd.folder or (odd.is_out_of_place and found in ("file", "weighty"))
            if found != "ordinary" and (is_new or is_telling):
                calls.append(odd)
                times[odd.event.call, found] += _MANY_TIMES if is_new and has_repeats else 1
                has_new_power |= is_new and found == "weighty" and not odd.folder
        points = sum(
            _POINTS[found] * (2 if count >= _MANY_TIMES and found != "inquiry" else 1)
            for (_, found), count in times.items()
        )
        return Weighing(calls, points, has_new_power)

    def harmless(self, cells: Cells) -> Cells:
        """Returns the pairs that can never count against the service."""

        def is_harmless(call: int) -> bool:
            is_watched = _plain_name(call) in (*_CHMODS, *LISTINGS)
            return is_ordinary(call) or (self._is_judged_elsewhere(call) and not is_watched)

        return {cell: bits for cell, bits in cells.items() if all(map(is_harmless, cell))}


def telling(cells: Cells) -> Cells:
    """Returns the pairs with a call that is not ordinary. Load may bring any of the others."""
    return {cell: bits for cell, bits in cells.items() if not all(map(is_ordinary, cell))}
