"""The kernel fields that the programs read. `|` separates the names a field has had."""

from ebph._errors import Failure
from ebph.kernel.btf import KernelTypes
from ebph.kernel.calls import ARCH

_COMMON = {
    "AT_ACTION_HANDLER": "k_sigaction.sa.sa_handler",
    "AT_ATTRIBUTES_UID": "kernfs_iattrs.ia_uid",
    "AT_BINPRM_FILE": "linux_binprm.file",
    "AT_BINPRM_INTERPRETER": "linux_binprm.interp",
    "AT_BINPRM_NAME": "linux_binprm.filename",
    "AT_CGROUP_NODE": "cgroup.kn",
    "AT_CGROUP_PARENT": "cgroup.self.parent",
    "AT_CREDENTIALS_EUID": "cred.euid",
    "AT_CSS_SET_DEFAULT": "css_set.dfl_cgrp",
    "AT_DENTRY_HASHED": "dentry.d_hash.pprev",
    "AT_DENTRY_INODE": "dentry.d_inode",
    "AT_DENTRY_NAME": "dentry.d_name.name",
    "AT_DENTRY_NAME_LENGTH": "dentry.d_name.len",
    "AT_DENTRY_PARENT": "dentry.d_parent",
    "AT_FDTABLE_FILES": "fdtable.fd",
    "AT_FDTABLE_SIZE": "fdtable.max_fds",
    "AT_FILES_TABLE": "files_struct.fdt",
    "AT_FILE_INODE": "file.f_inode",
    "AT_FILE_PATH": "file.f_path",
    "AT_FS_CWD": "fs_struct.pwd",
    "AT_FS_ROOT": "fs_struct.root",
    "AT_HANDLERS_ACTIONS": "sighand_struct.action",
    "AT_INODE_GENERATION": "inode.i_generation",
    "AT_INODE_MODE": "inode.i_mode",
    "AT_INODE_MTIME": "inode.i_mtime_sec|inode.__i_mtime.tv_sec|inode.i_mtime.tv_sec",
    "AT_INODE_MTIME_NS": "inode.i_mtime_nsec|inode.__i_mtime.tv_nsec|inode.i_mtime.tv_nsec",
    "AT_INODE_NUMBER": "inode.i_ino",
    "AT_INODE_SIZE": "inode.i_size",
    "AT_INODE_SUPER": "inode.i_sb",
    "AT_INODE_UID": "inode.i_uid",
    "AT_MEMORY_EXECUTABLE": "mm_struct.exe_file",
    "AT_MOUNTS_OWNER": "mnt_namespace.user_ns",
    "AT_MOUNTS_SERIAL": "mnt_namespace.seq|mnt_namespace.ns.ns_id|mnt_namespace.ns.inum",
    "AT_MOUNT_PARENT": "mount.mnt_parent",
    "AT_MOUNT_POINT": "mount.mnt_mountpoint",
    "AT_MOUNT_VFSMOUNT": "mount.mnt",
    "AT_NAMESPACES_MOUNT": "nsproxy.mnt_ns",
    "AT_NODE_ATTRIBUTES": "kernfs_node.iattr",
    "AT_NODE_ID": "kernfs_node.id",
    "AT_NODE_NAME": "kernfs_node.name",
    "AT_PATH_DENTRY": "path.dentry",
    "AT_PATH_MOUNT": "path.mnt",
    "AT_PID_LEVEL": "pid.level",
    "AT_PID_NUMBERS": "pid.numbers",
    "AT_PID_TASKS": "pid.tasks",
    "AT_PROC_INODE": "proc_inode.vfs_inode",
    "AT_PROC_PID": "proc_inode.pid",
    "AT_SIGNAL_LIVE": "signal_struct.live",
    "AT_SIGNAL_PENDING": "signal_struct.shared_pending.signal",
    "AT_SIGNAL_STOPPING": "signal_struct.group_stop_count",
    "AT_SUPER_MAGIC": "super_block.s_magic",
    "AT_TASK_BLOCKED": "task_struct.blocked",
    "AT_TASK_CGROUPS": "task_struct.cgroups",
    "AT_TASK_CREDENTIALS": "task_struct.cred",
    "AT_TASK_EXECS": "task_struct.self_exec_id",
    "AT_TASK_FILES": "task_struct.files",
    "AT_TASK_FLAGS": "task_struct.flags",
    "AT_TASK_FS": "task_struct.fs",
    "AT_TASK_HANDLERS": "task_struct.sighand",
    "AT_TASK_JOBCTL": "task_struct.jobctl",
    "AT_TASK_LEADER": "task_struct.group_leader",
    "AT_TASK_MEMORY": "task_struct.mm",
    "AT_TASK_NAMESPACES": "task_struct.nsproxy",
    "AT_TASK_PARENT": "task_struct.real_parent",
    "AT_TASK_PENDING": "task_struct.pending.signal",
    "AT_TASK_PID_LINKS": "task_struct.pid_links",
    "AT_TASK_SIGNAL": "task_struct.signal",
    "AT_TASK_STARTED": "task_struct.start_boottime",
    "AT_TASK_THREAD_PID": "task_struct.thread_pid",
    "AT_TASK_TID": "task_struct.pid",
    "AT_UPID_NAMESPACE": "upid.ns",
    "AT_VFSMOUNT_ROOT": "vfsmount.mnt_root",
    "SIZE_ACTION": "k_sigaction",
    "SIZE_UPID": "upid",
}
_BY_ARCH = {
    "x86_64": {
        "AT_REGS_AX": "pt_regs.ax",
        "AT_REGS_DI": "pt_regs.di",
        "AT_REGS_DX": "pt_regs.dx",
        "AT_REGS_ORIG_AX": "pt_regs.orig_ax",
        "AT_REGS_R8": "pt_regs.r8",
        "AT_REGS_SP": "pt_regs.sp",
        "AT_TASK_STATUS": "task_struct.thread_info.status",
    },
    "arm64": {
        "AT_REGS_ORIG_X0": "pt_regs.orig_x0",
        "AT_REGS_PC": "pt_regs.pc",
        "AT_REGS_SP": "pt_regs.sp",
        "AT_REGS_X0": "pt_regs.regs",
        "AT_TASK_THREAD_FLAGS": "task_struct.thread_info.flags",
    },
}


def offset_macros(types: KernelTypes) -> dict[str, str]:
    # A kernel built without io_uring has no tracepoint for the program that reads this.
    macros = {"AT_URING_OPCODE": str(types.offset("io_kiocb.opcode") or 0)}
    for macro, fields in (_COMMON | _BY_ARCH[ARCH]).items():
        offsets = (types.offset(field) for field in fields.split("|"))
        offset = next((offset for offset in offsets if offset is not None), None)
        if offset is None:
            raise Failure(f"this kernel has no {fields}; ebpH needs a newer release to run on it")
        macros[macro] = str(offset)
    return macros
