/* Taking a path apart, from the file up: its names go into the record, and their hashes beside. */

#include "common/compiler.c"
#include "common/kernel.c"
#include "footprints/footprints.h"
#include "footprints/maps.c"
#include "monitor/paths.c"

#define PROC_MAGIC 0x9fa0
#define AT_FDCWD -100
#define MOST_STEPS_UP (2 * MAX_DEPTH)

INLINE bool is_letter(u8 character)
{
    return (u8)((character | 0x20) - 'a') < 26;
}

/* The bytes after the last dot as one word, or 0 if they are too many or look random. */
INLINE u64 suffix_of(u8 *name, u64 length)
{
    u64 suffix = 0;
#pragma unroll
    for (u64 back = 1; back <= LONGEST_SUFFIX + 1; back++) {
        u64 at = length - back;
        opaque(at);
        if (at > LONGEST_COMPONENT)
            return 0;
        if (name[at] == '.')
            return is_letter(suffix) ? suffix : 0;
        if ((u8)(name[at] - 'A') < 26)
            return 0;
        suffix = suffix << 8 | name[at];
    }
    return 0;
}

/* Returns false if there is no room for it. */
INLINE bool add_name(struct work *work, u64 text, u64 length, u64 dentry)
{
    u64 depth = fresh(work->depth), size = fresh(work->record.size);
    opaque(length);
    if (depth >= MAX_DEPTH || size >= NAMES_BYTES || length > LONGEST_COMPONENT ||
        size + length >= NAMES_BYTES)
        return false;
    u8 *name = &work->record.names[size];
    bpf_probe_read_kernel(name, length, (void *)text);
    /* A process's folder in /proc is the same target whatever its number. */
    if ((u8)(name[0] - '0') < 10 && dentry &&
        read64(read64(dentry + AT_DENTRY_SUPER) + AT_SUPER_MAGIC) == PROC_MAGIC) {
        name[0] = 'N';
        length = 1;
    }
    name[length] = 0;
    work->starts[depth] = size;
    work->record.size = size + length + 1;
    work->depth = depth + 1;
    if (!depth)
        work->suffix = suffix_of(name, length);

    u64 hash = work->seed ^ length,
        hashed = length < HASHED_NAME_BYTES ? length : HASHED_NAME_BYTES;
    __builtin_memset(work->name, 0, sizeof work->name);
    opaque(hashed);
    if (hashed <= HASHED_NAME_BYTES)
        bpf_probe_read_kernel(work->name, hashed, name);
#pragma unroll
    for (int word = 0; word < HASHED_NAME_BYTES / 8; word++)
        hash = stir(hash, work->name[word]);
    depth = fresh(work->depth) - 1;
    work->hashes[depth % MAX_DEPTH] = hash;
    work->stems[depth % MAX_DEPTH] = work->name[0];
    return true;
}

int step_up(void *turn)
{
    struct work *work = get_work();
    if (!work)
        return 1;
    u64 dentry = work->dentry, mount = work->mount;
    bool is_top = dentry == work->root_dentry && mount == work->root_mount;
    if (!is_top && dentry == read64(mount + AT_VFSMOUNT_ROOT)) {
        u64 inner = mount - AT_MOUNT_VFSMOUNT, outer = read64(inner + AT_MOUNT_PARENT);
        work->dentry = read64(inner + AT_MOUNT_POINT);
        work->mount = outer + AT_MOUNT_VFSMOUNT;
        if (outer != inner)
            return 0;
        is_top = true;
    }
    if (!is_top) {
        work->dentry = read64(dentry + AT_DENTRY_PARENT);
        if (!add_name(work, read64(dentry + AT_DENTRY_NAME), read32(dentry + AT_DENTRY_NAME_LENGTH),
                      dentry))
            return 1;
        if (work->dentry != dentry)
            return 0;
        work->record.flags |= IN_NO_FOLDER;
    }
    work->record.flags &= ~IS_CUT;
    return 1;
}

/* Adds the names from work->dentry in work->mount up to the task's root. */
int walk_up(void *unused)
{
    struct work *work = get_work();
    if (!work)
        return 0;
    u64 root = root_path_of(work->task);
    work->root_dentry = read64(root + AT_PATH_DENTRY);
    work->root_mount = read64(root + AT_PATH_MOUNT);
    work->record.flags |= IS_CUT;
    repeat(MOST_STEPS_UP, FN_STEP_UP);
    return 0;
}

INLINE void start_at(struct work *work, u64 path)
{
    work->dentry = read64(path + AT_PATH_DENTRY);
    work->mount = read64(path + AT_PATH_MOUNT);
}

/* Takes one character off the end of work->text, and a name if that was its first. */
int step_back(void *turn)
{
    struct work *work = get_work();
    if (!work)
        return 1;
    u64 position = work->position % GIVEN_BYTES, length = work->end - position;
    work->position--;
    u64 before = position - 1;
    opaque(before);
    if (before < GIVEN_BYTES && work->text[before] != '/')
        return 0;
    work->end = before;
    u8 *name = &work->text[position];
    if (length == 2 && name[0] == '.' && name[1] == '.')
        work->record.flags |= HAS_DOTS;
    if ((length > 1 || (length && name[0] != '.')) && !add_name(work, (u64)name, length, 0)) {
        work->record.flags |= IS_CUT;
        return 1;
    }
    return !position;
}

/* `size` is what a helper returned for work->text, with the NUL. Returns false if it has no path.
 */
INLINE bool take_text(struct work *work, s64 size, s32 folder)
{
    if (size < 0)
        count_loss(COUNT_LOST_ACCESSES);
    if (size <= 1)
        return false;
    work->position = work->end = size - 1;
    work->record.flags |= BY_NAME | (size >= GIVEN_BYTES ? IS_CUT : 0);
    u64 root = root_path_of(work->task);
    if (work->text[0] == '/')
        start_at(work, root);
    else if (folder == AT_FDCWD)
        start_at(work, root - AT_FS_ROOT + AT_FS_CWD);
    else
        start_at(work, open_file((u32)folder) + AT_FILE_PATH);
    return work->dentry;
}

INLINE bool take_user_text(struct work *work, u64 text, s32 folder)
{
    work->given = text;
    return text &&
           take_text(work, bpf_probe_read_user_str(work->text, GIVEN_BYTES, (void *)text), folder);
}

INLINE bool take_kernel_text(struct work *work, u64 text, s32 folder)
{
    return take_text(work, bpf_probe_read_kernel_str(work->text, GIVEN_BYTES, (void *)text),
                     folder);
}
