"""The system calls and kernel functions at which footprints see an access."""

from ebph.kernel.loader.calls import ARCH, call_names
from ebph.kernel.loader.layout import const, struct

# Each program, by the kernel function that it goes on. The first was renamed in Linux 7.
OPEN_FUNCTIONS = ("do_filp_open", "do_file_open")
ENTERED_FUNCTIONS = {
    "security_path_mkdir": "on_make_folder",
    "security_path_mknod": "on_create",
    "security_path_unlink": "on_delete",
    "security_path_rmdir": "on_delete",
    "security_path_truncate": "on_truncate",
    "security_path_rename": "on_rename",
    "security_path_link": "on_link",
    "security_path_symlink": "on_symlink",
    "security_socket_connect": "on_connect",
    "security_socket_bind": "on_bind",
}
URING_FUNCTION = "io_submit_sqes"  # A kernel without io_uring lacks it.
# These are attached only to refuse.
CHECKED_FUNCTIONS = {
    "security_file_open": "check_open",
    "security_bprm_check": "check_exec",
    "security_socket_listen": "check_listen",
}
_OTHER_ENFORCED = """
    socket_sendmsg socket_create path_chmod ptrace_access_check ptrace_traceme task_fix_setuid bpf
    capable create_user_ns
"""
_LSM_NAMES = {"bprm_check": "bprm_check_security", "create_user_ns": "userns_create"}
# Each function at which a call can be refused, with its LSM hook.
ENFORCED_HOOKS = {
    f"security_{name}": f"bpf_lsm_{_LSM_NAMES.get(name, name)}"
    for name in (
        *(each.removeprefix("security_") for each in (*ENTERED_FUNCTIONS, *CHECKED_FUNCTIONS)),
        *_OTHER_ENFORCED.split(),
    )
}
KERNEL_FUNCTIONS = (*OPEN_FUNCTIONS, URING_FUNCTION, *ENFORCED_HOOKS, *ENFORCED_HOOKS.values())

_Meaning = dict[str, int]
# Arguments are counted from 1.
_OPENS: dict[str, _Meaning] = {
    "open": {"path": 1, "detail": 2},
    "creat": {"path": 1, "detail": const.FLAGS_OF_CREAT},
    "openat": {"folder": 1, "path": 2, "detail": 3},
    "openat2": {"folder": 1, "path": 2, "detail": const.FLAGS_OF_OPENAT2},
}
_TWO_PATHS = {"path": 1, "second_path": 2}
_TWO_PATHS_AT = {"folder": 1, "path": 2, "second_folder": 3, "second_path": 4}
# Where fentry loads, the functions above see these.
_WITHOUT_FENTRY: dict[str, _Meaning] = {
    "mkdir": {"kind": const.DOES_MAKE_FOLDER, "path": 1},
    "mkdirat": {"kind": const.DOES_MAKE_FOLDER, "folder": 1, "path": 2},
    "mknod truncate truncate64": {"kind": const.DOES_WRITE, "path": 1},
    "mknodat": {"kind": const.DOES_WRITE, "folder": 1, "path": 2},
    "unlink rmdir": {"kind": const.DOES_DELETE, "path": 1},
    "unlinkat": {"kind": const.DOES_DELETE, "folder": 1, "path": 2},
    "rename": {"kind": const.DOES_RENAME, **_TWO_PATHS},
    "renameat renameat2": {"kind": const.DOES_RENAME, **_TWO_PATHS_AT},
    "link symlink": {"kind": const.DOES_SYMLINK, **_TWO_PATHS},
    "linkat": {"kind": const.DOES_SYMLINK, **_TWO_PATHS_AT},
    "symlinkat": {
        "kind": const.DOES_SYMLINK,
        "path": 1,
        "folder": 2,
        "second_folder": 2,
        "second_path": 3,
    },
    "connect": {"kind": const.DOES_CONNECT, "path": 2, "detail": 3},
    "bind": {"kind": const.DOES_BIND, "path": 2, "detail": 3},
}
_PRIVILEGES = {
    "process_vm_readv process_vm_writev pidfd_getfd": const.PRIVILEGE_MEMORY,
    "init_module finit_module delete_module kexec_load kexec_file_load": const.PRIVILEGE_MODULE,
    "bpf": const.PRIVILEGE_BPF,
    "mount fsmount move_mount pivot_root": const.PRIVILEGE_MOUNT,
    "setns": const.PRIVILEGE_SETNS,
    "open_by_handle_at": const.PRIVILEGE_FILE_HANDLE,
    "socketcall": const.PRIVILEGE_32_BIT,
}
_ALWAYS: dict[str, _Meaning] = {
    "accept accept4": {"kind": const.DOES_ACCEPT},
    "sendto": {"kind": const.DOES_SEND, "path": 5, "detail": 6},
    "sendmsg sendmmsg": {"kind": const.DOES_SEND_MESSAGE, "path": 2},
    "socket": {"kind": const.DOES_SOCKET},
    "chmod fchmod": {"kind": const.DOES_CHMOD, "detail": 2},
    "fchmodat fchmodat2": {"kind": const.DOES_CHMOD, "detail": 3},
    "setuid setuid32": {"kind": const.DOES_SETUID, "detail": 1},
    "setreuid setreuid32": {"kind": const.DOES_SETUID, "detail": 2},
    "setresuid setresuid32": {"kind": const.DOES_SETUID, "detail": 3},
    "unshare": {"kind": const.DOES_UNSHARE},
    "ptrace": {"kind": const.DOES_PTRACE},
    **{
        names: {"kind": const.DOES_PRIVILEGE, "detail": which}
        for names, which in _PRIVILEGES.items()
    },
    **{name: {"kind": const.DOES_OPEN, **places} for name, places in _OPENS.items()},
}


def _by_name(*tables: dict[str, _Meaning]) -> dict[str, _Meaning]:
    return {name: row for table in tables for names, row in table.items() for name in names.split()}


def call_meanings(has_fentry: bool, arch: str = ARCH) -> list[struct.call_meaning]:
    """Returns `footprint_settings.calls`."""
    rows = _by_name(_ALWAYS, {} if has_fentry else _WITHOUT_FENTRY)

    def meaning(call: int, name: str) -> _Meaning:
        row = rows.get(name.rpartition(":")[2], {})
        kind = row.get("kind", const.DOES_NOTHING)
        # Only the machine's own ABI has the struct msghdr that calls.c reads.
        if kind == const.DOES_SEND_MESSAGE and ":" in name:
            return {}
        if call < const.CALLS_URING or kind in (const.DOES_NOTHING, const.DOES_ACCEPT):
            return row
        # An operation's arguments are in its ring, so only the habit of making it can be judged.
        is_seen_elsewhere = has_fentry and kind != const.DOES_SOCKET
        return (
            {}
            if is_seen_elsewhere
            else {"kind": const.DOES_PRIVILEGE, "detail": const.PRIVILEGE_URING}
        )

    return [struct.call_meaning(**meaning(*each)) for each in enumerate(call_names(arch))]


def open_tracepoints(arch: str = ARCH) -> list[str]:
    return [f"syscalls/sys_exit_{name}" for name in _OPENS if name in call_names(arch)]


def access_macros(arch: str = ARCH) -> dict[str, str]:
    """Returns C macros for the calls that the monitor hands to footprints."""
    names, meanings = call_names(arch), call_meanings(False, arch)
    wanted = {call for call, meaning in enumerate(meanings) if meaning.kind}
    # Opens are judged at their end.
    wanted -= {names.index(name) for name in _OPENS if name in names}

    def bits(first: int) -> str:
        return f"{sum(1 << call - first for call in wanted if first <= call < first + 64)}ULL"

    def choice(first: int, last: int) -> str:
        """Returns a search by halves for the word of bits that holds the call's."""
        if last - first == 64:
            return bits(first)
        middle = first + (last - first) // 128 * 64
        return f"((call) < {middle} ? {choice(first, middle)} : {choice(middle, last)})"

    opens = [names.index(f"io_uring:{name}") for name in ("openat", "openat2")]
    return {
        # Calls of the other ABIs are rare enough to be all handed over.
        "IS_ACCESS(call)": f"((call) >= 512 || {choice(0, 512)} >> (call) % 64 & 1)",
        "IS_URING_ACCESS(call)": f"({bits(const.CALLS_URING)} >> (call) % 64 & 1)",
        "IS_URING_OPEN(call)": f"((call) == {opens[0]} || (call) == {opens[1]})",
    }
