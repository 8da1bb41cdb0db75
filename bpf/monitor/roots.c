/*
 * Telling apart roots that are copies of one folder. A snapshot keeps the folder's inode number and
 * generation, so only the place where it hangs is its own.
 */

#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/paths.c"
#include "monitor/scratch.c"

#define BTRFS_MAGIC 0x9123683e
#define SUBVOLUME_INODE 256
#define DEEPEST_ROOT 16 /* below its subvolume */
#define NAMES_OF_A_PLACE 3
#define WORDS_OF_A_NAME 16

/* Returns the top of the folder's subvolume, or 0 if that is the host's or the outermost. */
INLINE u64 subvolume_of(struct scratch *work, u64 folder, struct host *host)
{
    work->dentry = folder;
#pragma nounroll
    for (int step = 0; step < DEEPEST_ROOT; step++) {
        u64 dentry = fresh(work->dentry);
        work->dentry = read64(dentry + AT_DENTRY_PARENT);
        if (dentry == host->root || dentry == fresh(work->dentry))
            return 0;
        if (read64(read64(dentry + AT_DENTRY_INODE) + AT_INODE_NUMBER) == SUBVOLUME_INODE)
            return dentry;
    }
    return 0;
}

/* Returns where the root's subvolume or filesystem hangs, or 0 if it cannot be a copy. */
INLINE u64 place_of_root(struct scratch *work, u64 root, struct host *host)
{
    u64 folder = read64(root + AT_PATH_DENTRY), mount = read64(root + AT_PATH_MOUNT);
    u64 super = read64(folder + AT_DENTRY_SUPER);
    if ((u32)read64(super + AT_SUPER_MAGIC) == BTRFS_MAGIC)
        return subvolume_of(work, folder, host);
    /* A bind mount is no copy, and may be made at another place each time. */
    if (super == read64(host->root + AT_DENTRY_SUPER) ||
        read64(mount + AT_VFSMOUNT_ROOT) != read64(super + AT_SUPER_ROOT))
        return 0;
    return read64(mount - AT_MOUNT_VFSMOUNT + AT_MOUNT_POINT);
}

/* Refines work->program.root, and leaves what it was in work->unplaced_root. */
INLINE void place_root(struct scratch *work, u64 task, struct host *host)
{
    u64 root = fresh(work->program.root);
    work->unplaced_root = 0;
    work->in_container = read32(read64(task + AT_TASK_THREAD_PID) + AT_PID_LEVEL) > host->pid_level;
    if (root == ROOT_HOST || root & ROOT_TRANSIENT)
        return;
    work->dentry = place_of_root(work, root_path_of(task), host);
    if (!fresh(work->dentry))
        return;
    work->unplaced_root = root;
#pragma nounroll
    for (int level = 0; level < NAMES_OF_A_PLACE; level++) {
        u64 dentry = fresh(work->dentry), *words = (u64 *)&work->unit;
        clear(&work->unit);
        bpf_probe_read_kernel_str(words, 8 * WORDS_OF_A_NAME,
                                  (void *)read64(dentry + AT_DENTRY_NAME));
#pragma unroll
        for (int word = 0; word < WORDS_OF_A_NAME; word++)
            fresh(work->program.root) = mix(fresh(work->program.root), words[word]);
        work->dentry = read64(dentry + AT_DENTRY_PARENT);
    }
    work->program.root = (work->program.root | 1) & ~ROOT_TRANSIENT;
}
