"""Names for the call ids of bpf/common/call_ids.h."""

import platform
from functools import cache

import system_calls

from ebph.kernel.loader.layout import const

ARCH = {"aarch64": "arm64"}.get(platform.machine(), platform.machine())

# For each architecture: the first id of an ABI, its table, its first number, and its prefix.
_ABIS = {
    "x86_64": [
        (const.CALLS_NATIVE, "x86_64", 0, ""),
        (const.CALLS_32, "i386", 0, "i386:"),
        (const.CALLS_EXTRA, "x32", 0x40000000, "x32:"),
    ],
    "arm64": [
        (const.CALLS_NATIVE, "arm64", 0, ""),
        (const.CALLS_32, "arm", 0, "arm:"),
        (const.CALLS_EXTRA, "arm", 0xF0000, "arm:private_"),
    ],
}
ARCHITECTURES = tuple(_ABIS)

# They start a program, open a connection or change privileges. Their missing pairs count twice.
_WEIGHTY = """
    execve execveat memfd_create socket connect bind listen ptrace process_vm_writev chmod fchmod
    fchmodat fchmodat2 setuid setreuid setresuid capset mount unshare setns init_module finit_module
    bpf io_uring_setup
"""
# A runtime makes these whenever its memory asks for it. Their numbers lie within 64 of each other.
_HOUSEKEEPING = "brk mmap munmap mremap mprotect madvise"
# All that the dynamic loaders of glibc and musl call before a program starts, but for mprotect.
_LOADING = """
    access arch_prctl brk close exit_group faccessat fcntl fstat fstat64 fstatat64 getcwd getrandom
    mmap mmap2 munmap newfstatat open openat pread64 read readlink readlinkat rseq set_robust_list
    set_thread_area set_tid_address stat stat64 statx uname writev
"""
# The calls that are logged as steps, to follow a request through a proxy.
_READING = "read readv recvfrom recvmsg"
_WAITING = "epoll_wait epoll_pwait epoll_pwait2"
_OTHER_STEPS = "write writev sendto sendmsg sendfile connect close"
# The arguments, counted from 0, that say what a call touches.
_SUBJECTS = {
    (const.SUBJECT_PATH, 0): """
        open creat execve stat lstat stat64 lstat64 access chdir chroot mkdir rmdir unlink readlink
        chmod chown lchown chown32 lchown32 truncate truncate64 mknod utime utimes statfs statfs64
        umount2 swapon swapoff acct memfd_create delete_module setxattr lsetxattr getxattr lgetxattr
        listxattr llistxattr removexattr lremovexattr
    """,
    (const.SUBJECT_PATH, 1): """
        openat openat2 execveat newfstatat fstatat64 statx faccessat faccessat2 mkdirat unlinkat
        readlinkat fchmodat fchmodat2 fchownat mknodat utimensat futimesat name_to_handle_at
        inotify_add_watch open_tree mount_setattr fspick
    """,
    (const.SUBJECT_PATH, 0, 1): "rename link symlink mount pivot_root",
    (const.SUBJECT_PATH, 0, 2): "symlinkat",
    (const.SUBJECT_PATH, 1, 3): "renameat renameat2 linkat move_mount",
    (const.SUBJECT_ADDRESS, 1): "connect bind",
    (const.SUBJECT_ADDRESS, 4): "sendto",
    (const.SUBJECT_MESSAGE, 1): "sendmsg sendmmsg",
}
_URING_OPERATIONS = """
    nop readv writev fsync read_fixed write_fixed poll_add poll_remove sync_file_range sendmsg
    recvmsg timeout timeout_remove accept async_cancel link_timeout connect fallocate openat close
    files_update statx read write fadvise madvise send recv openat2 epoll_ctl splice
    provide_buffers remove_buffers tee shutdown renameat unlinkat mkdirat symlinkat linkat msg_ring
    fsetxattr setxattr fgetxattr getxattr socket uring_cmd send_zc sendmsg_zc read_multishot waitid
    futex_wait futex_wake futex_waitv fixed_fd_install ftruncate bind listen recv_zc epoll_wait
    readv_fixed writev_fixed pipe nop128 uring_cmd128
"""


@cache
def call_names(arch: str = ARCH) -> tuple[str, ...]:
    """Returns a distinct name for every call id, in the order of the ids."""
    names: list[str] = []
    for _, table, first_number, prefix in _ABIS[arch]:
        numbers = system_calls.syscalls().load_arch_table(table)
        known = {number - first_number: name for name, number in numbers.items()}
        names += [prefix + known.get(n, f"syscall_{n}") for n in range(const.ABI_CALLS - 1)]
        names.append(prefix + "invalid")
    operations = dict(enumerate(_URING_OPERATIONS.split()))
    for opcode in range(const.CALL_IDS - const.CALLS_URING):
        names.append("io_uring:" + operations.get(opcode, f"op_{opcode}"))
    return tuple(names)


@cache
def weighty_calls(arch: str = ARCH) -> list[int]:
    wanted = set(_WEIGHTY.split())
    return [id for id, name in enumerate(call_names(arch)) if name.rpartition(":")[2] in wanted]


def subject_table(arch: str = ARCH) -> tuple[int, ...]:
    """Returns `settings.subjects`: for each call, which arguments hold a path or an address."""
    by_name = {
        name: kind | sum(1 << argument for argument in arguments)
        for (kind, *arguments), names in _SUBJECTS.items()
        for name in names.split()
    }

    def entry(call: int, name: str) -> int:
        found = by_name.get(name.rpartition(":")[2], 0)
        # An operation's arguments are in its ring, and a 32-bit message has another layout.
        unreadable_from = const.CALLS_32 if found & const.SUBJECT_MESSAGE else const.CALLS_URING
        return found if call < unreadable_from else 0

    return tuple(entry(*each) for each in enumerate(call_names(arch)))


def call_macros(arch: str = ARCH) -> dict[str, str]:
    """Returns C macros for the calls that the kernel programs treat specially."""
    names = call_names(arch)

    def ids_of(*wanted: str) -> list[int]:
        return [call for call, name in enumerate(names) if name.rpartition(":")[2] in wanted]

    def is_any_of(*wanted: str) -> str:
        return "(" + " || ".join(f"(call) == {call}" for call in ids_of(*wanted)) + ")"

    def is_native(*wanted: str) -> str:
        found = (names.index(name) for name in wanted if name in names)
        return "(" + " || ".join(f"(call) == {call}" for call in found) + ")"

    reading, waiting = _READING.split(), _WAITING.split()
    traced = [
        n for n, name in enumerate(names) if name in (*reading, *waiting, *_OTHER_STEPS.split())
    ]
    special = [names.index("mmap"), *ids_of("sigreturn", "rt_sigreturn", "accept", "accept4")]
    special += ids_of("io_uring_enter")
    housekeeping = list(map(names.index, _HOUSEKEEPING.split()))
    return {
        f"ARCH_{arch.upper()}": "1",
        "CALL_EXECVE": str(names.index("execve")),
        "CALL_SENDTO": str(names.index("sendto")),
        "CALL_MMAP": str(names.index("mmap")),
        # A bit for each, by its id modulo 64, so that most calls pay for one test.
        "MAY_BE_SPECIAL": f"{sum({1 << call % 64 for call in special})}ULL",
        "HOUSEKEEPING_FROM": str(min(housekeeping)),
        "HOUSEKEEPING_CALLS": f"{sum(1 << call - min(housekeeping) for call in housekeeping)}ULL",
        # As above, so it also holds for some other calls.
        "MAY_BE_STEP": f"{sum({1 << call % 64 for call in traced})}ULL",
        "IS_STEP(call)": is_native(*(names[call] for call in traced)),
        "IS_READING(call)": is_native(*reading),
        "IS_EPOLL_WAIT(call)": is_native(*waiting),
        **{
            f"IS_{name.upper()}(call)": is_native(name)
            for name in ("close", "connect", "sendfile", "sendmsg", "writev")
        },
        "IS_LOADER_CALL(call)": is_any_of(*_LOADING.split()),
        "IS_LOADERS_REPORT(call)": is_any_of("writev", "exit_group"),
        "IS_MAPPING(call)": is_any_of("mmap", "mmap2"),
        "IS_MPROTECT(call)": is_any_of("mprotect"),
        "IS_LISTING(call)": is_any_of("getdents", "getdents64"),
        "IS_CHMOD(call)": is_any_of("chmod", "fchmod"),
        "IS_FCHMOD(call)": is_any_of("fchmod"),
        "IS_CHMOD_AT(call)": is_any_of("fchmodat", "fchmodat2"),
        "IS_ACCEPT(call)": is_any_of("accept", "accept4"),
        "IS_URING_ENTER(call)": is_any_of("io_uring_enter"),
        "IS_SIGRETURN(call)": is_any_of("sigreturn", "rt_sigreturn"),
        "IS_RESTART_SYSCALL(call)": is_any_of("restart_syscall"),
        "IS_EXIT(call)": is_any_of("exit", "exit_group"),
    }
