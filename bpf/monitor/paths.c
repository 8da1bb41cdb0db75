/*
 * Naming a file: its stamp, its root, and its path within that root.
 *
 * A path is built backwards, from the file up. The loops keep their state in the scratch map,
 * whose contents the verifier does not track, so it checks each turn once and not each route.
 */

#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/scratch.c"

#define MAX_PATH_STEPS 64
#define MAX_NORMALIZED_SCRIPT 256
#define PATH_END (PATH_BYTES - 1)
#define OVERLAYFS_MAGIC 0x794c7630

INLINE void read_stamp(struct stamp *stamp, u64 file)
{
    u64 inode = read64(file + AT_FILE_INODE);
    stamp->inode = read64(inode + AT_INODE_NUMBER);
    stamp->size = read64(inode + AT_INODE_SIZE);
    stamp->mtime = read64(inode + AT_INODE_MTIME) * SECOND + read32(inode + AT_INODE_MTIME_NS);
    stamp->generation = read32(inode + AT_INODE_GENERATION);
    stamp->filesystem = read64(read64(inode + AT_INODE_SUPER) + AT_SUPER_MAGIC);
}

INLINE void begin_name(struct scratch *work, u64 file)
{
    work->program.flags = 0;
    read_stamp(&work->program.stamp, file);
    work->start = PATH_END;
    work->skip = 0;
}

INLINE void prepend(struct scratch *work, u64 text, u64 length)
{
    if (fresh(work->skip)) { /* a ".." came after it */
        work->skip--;
        return;
    }
    if (length >= fresh(work->start) || fresh(work->program.flags) & NAME_TRUNCATED) {
        work->program.flags |= NAME_TRUNCATED;
        return;
    }
    work->start -= length + 1;
    u8 *place = &work->backwards[fresh(work->start) & PATH_MASK];
    *place = '/';
    opaque(length);
    bpf_probe_read_kernel(place + 1, length & LONGEST_COMPONENT, (void *)text);
}

/* Walks from a struct path up to the task's root, or to the top if the file lies outside it. */
INLINE void prepend_directories(struct scratch *work, u64 path, u64 root)
{
    u64 root_dentry = read64(root + AT_PATH_DENTRY), root_mount = read64(root + AT_PATH_MOUNT);
    work->dentry = read64(path + AT_PATH_DENTRY);
    work->mount = read64(path + AT_PATH_MOUNT);
#pragma nounroll
    for (int step = 0; step < MAX_PATH_STEPS; step++) {
        u64 dentry = fresh(work->dentry), mount = fresh(work->mount);
        if (dentry == root_dentry && mount == root_mount)
            return;
        if (dentry == read64(mount + AT_VFSMOUNT_ROOT)) {
            u64 inner = mount - AT_MOUNT_VFSMOUNT, outer = read64(inner + AT_MOUNT_PARENT);
            if (outer == inner)
                return;
            work->dentry = read64(inner + AT_MOUNT_POINT);
            work->mount = outer + AT_MOUNT_VFSMOUNT;
            continue;
        }
        work->dentry = read64(dentry + AT_DENTRY_PARENT);
        prepend(work, read64(dentry + AT_DENTRY_NAME), read32(dentry + AT_DENTRY_NAME_LENGTH));
        if (fresh(work->dentry) == dentry) { /* in no directory at all: a memfd */
            work->dentry = root_dentry;
            return;
        }
    }
    work->program.flags |= NAME_TRUNCATED;
    work->dentry = root_dentry;
}

/*
 * A directory on disk is the same root after a reboot. An overlay is not, and in a user's own
 * mount namespace any file can be put at any path, so those roots last only as long as they do.
 */
INLINE u64 identify_root(u64 dentry, u64 task, struct host *host)
{
    u64 mounts = read64(read64(task + AT_TASK_NAMESPACES) + AT_NAMESPACES_MOUNT);
    bool trusted = read64(mounts + AT_MOUNTS_OWNER) == host->user_namespace;
    if (trusted && dentry == host->root)
        return ROOT_HOST;
    u64 inode = read64(dentry + AT_DENTRY_INODE), super = read64(inode + AT_INODE_SUPER);
    u64 generation = read32(inode + AT_INODE_GENERATION);
    u64 hash = mix(mix(1, read64(inode + AT_INODE_NUMBER)), generation);
    if (trusted && generation && read64(super + AT_SUPER_MAGIC) != OVERLAYFS_MAGIC)
        return (hash | 1) & ~ROOT_TRANSIENT;
    return mix(mix(hash, super), read64(mounts + AT_MOUNTS_SERIAL)) | ROOT_TRANSIENT;
}

INLINE void finish_name(struct scratch *work, u64 task, struct host *host)
{
    u64 start = fresh(work->start), length = PATH_END - start;
    clear(&work->program.path);
    opaque(length);
    if (length < PATH_BYTES)
        bpf_probe_read_kernel(work->program.path, length, &work->backwards[start & PATH_MASK]);
    work->program.root = identify_root(work->dentry, task, host);
}

INLINE u64 root_path_of(u64 task)
{
    return read64(task + AT_TASK_FS) + AT_FS_ROOT;
}

INLINE void begin_file_name(struct scratch *work, u64 file)
{
    begin_name(work, file);
    if (!read64(read64(file + AT_FILE_PATH + AT_PATH_DENTRY) + AT_DENTRY_HASHED))
        work->program.flags = NAME_DELETED;
}

INLINE void name_file(struct scratch *work, u64 file, u64 task, struct host *host)
{
    begin_file_name(work, file);
    prepend_directories(work, file + AT_FILE_PATH, root_path_of(task));
    finish_name(work, task, host);
}

/*
 * Takes the text in work->script from its end, dropping "." and counting leading "..". Gives up at
 * a ".." after a name: that name may be a link, and the script could then pose as any program.
 */
INLINE bool prepend_normalized(struct scratch *work)
{
    work->component = 0;
#pragma nounroll
    for (u64 turn = 0; turn <= MAX_NORMALIZED_SCRIPT; turn++) {
        u64 position = fresh(work->position), length = fresh(work->component);
        u8 *text = &work->script[position % MAX_NORMALIZED_SCRIPT];
        work->position--;
        if (position && work->script[(position - 1) & PATH_MASK] != '/') {
            work->component++;
            continue;
        }
        work->component = 0;
        if (length == 2 && text[0] == '.' && text[1] == '.') {
            work->skip++;
        } else if (length > 1 || (length == 1 && text[0] != '.')) {
            if (fresh(work->skip))
                return false;
            prepend(work, (u64)text, length);
        }
        if (!position)
            break;
    }
    return true;
}

INLINE void prepend_verbatim(struct scratch *work, u64 length)
{
    work->skip = 0;
    if (length > PATH_END - 1) {
        length = PATH_END - 1;
        work->program.flags |= NAME_TRUNCATED;
    }
    work->start = PATH_END - length;
    bpf_probe_read_kernel(&work->backwards[PATH_END - length], length, work->script);
    if (work->script[0] != '/')
        work->backwards[--work->start & PATH_MASK] = '/';
}

/* A script's own file is closed by now: it has only the path it was run by, in work->script. */
INLINE void name_script(struct scratch *work, u64 length, u64 interpreter, u64 task,
                        struct host *host)
{
    u64 root = root_path_of(task);
    begin_name(work, interpreter);
    work->program.flags = NAME_SCRIPT;
    work->position = work->length = length;
    if (length >= MAX_NORMALIZED_SCRIPT || !prepend_normalized(work))
        prepend_verbatim(work, fresh(work->length));
    prepend_directories(work, work->script[0] == '/' ? root : root - AT_FS_ROOT + AT_FS_CWD, root);
    finish_name(work, task, host);
}
