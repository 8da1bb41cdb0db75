/* Opening, creating, renaming, linking and deleting files. */

#include "common/arch.c"
#include "common/compiler.c"
#include "common/kernel.c"
#include "common/parameters.c"
#include "footprints/footprints.h"
#include "footprints/lookup.c"
#include "footprints/maps.c"
#include "footprints/names.c"
#include "footprints/records.c"
#include "monitor/preemption.c"
#include "monitor/refusal.c"

#define EACCES 13
#define EROFS 30
#define LAST_ERROR 4095
#define O_WRITING 01003 /* O_WRONLY, O_RDWR and O_TRUNC */
#define O_CREAT 0100
#define O_PATH 010000000
#define OPEN_FOR_EXEC 0x20
#define COUNT_SHIFT 4 /* of jiffies: so often does a process hand in its counts */

INLINE u32 action_of_open(u64 flags)
{
    return flags & (O_WRITING | O_CREAT) ? ACTION_WRITE : ACTION_READ;
}

INLINE void count_file(struct member *member, u32 action)
{
    u32 now = bpf_jiffies64() >> COUNT_SHIFT;
    if (action == ACTION_WRITE)
        member->uncounted[1]++;
    else
        member->uncounted[0]++;
    if (unlikely(member->counted_at != now)) {
        member->counted_at = now;
        hand_in_counts(member);
    }
}

/* The argument that call_meaning names. */
INLINE u64 argument(struct work *work, u64 place)
{
    opaque(place);
    return work->arguments[place % (ARGUMENTS + 2)];
}

INLINE s32 folder_argument(struct work *work, u64 place)
{
    return place ? argument(work, place) : AT_FDCWD;
}

INLINE struct call_meaning *meaning_of(struct footprint_settings *settings, u64 call)
{
    opaque(call);
    return &settings->calls[call % CALL_IDS];
}

INLINE u64 flags_of_open(struct work *work, struct call_meaning *meaning)
{
    u64 flags = O_CREAT;
    if (meaning->detail == FLAGS_OF_OPENAT2)
        bpf_probe_read_user(&flags, sizeof flags, (void *)work->arguments[3]);
    else if (meaning->detail != FLAGS_OF_CREAT)
        flags = argument(work, meaning->detail);
    return flags;
}

/* The registers hold the path only if the thread is in an open call, and not in io_uring. */
INLINE u64 given_path(struct work *work, struct footprint_settings *settings)
{
    u64 call = current_call();
    struct call_meaning *meaning = meaning_of(settings, call);
    read_entry_arguments(&work->arguments[1], call);
    return meaning->kind == DOES_OPEN ? argument(work, meaning->path) : 0;
}

/* A worker may never accept, and be handed its clients by another process. */
INLINE void look_for_clients(struct member *member, struct work *work)
{
    struct service *service = service_of(member);
    u32 now = bpf_jiffies64();
    if (!service || !service->counts.accepts || member->accepted_at == now)
        return;
    member->accepted_at = now;
    work->record.flags = IS_ADOPTED; /* so that only its own files are searched */
    search_files(work);
    bool has_client = work->search.socket;
    member->flags |= has_client ? IS_SERVING : 0;
    work->record.flags = has_client ? TRAIT_SERVING : 0;
}

/*
 * A file that was covered before is known by its place in the kernel's cache of names, which spares
 * the walk. A name's hash depends on its folder, so a rename changes the digest.
 */
INLINE void examine_open(struct member *member, u64 file, u64 flags, bool only_checks)
{
    struct footprint_settings *settings = get_footprint_settings();
    if (!settings || flags & (O_PATH | OPEN_FOR_EXEC))
        return;
    u64 mount = load64(file + AT_FILE_PATH + AT_PATH_MOUNT);
    u64 dentry = load64(file + AT_FILE_PATH + AT_PATH_DENTRY);
    u32 action = action_of_open(flags);
    u64 digest = mix(mix(settings->seed + settings->epoch, member->service), mount);
    digest = mix(mix(digest, dentry), action << 8 | (member->flags & IS_SERVING));
    digest = stir(digest, load64(dentry + (AT_DENTRY_NAME_LENGTH & ~7)));
    if (!only_checks)
        count_file(member, action);
    if (is_recent(digest))
        return;
    hold_work(only_checks ? MOMENT_CHECK : MOMENT_AFTER);
    struct work *work = begin_access(member, action, 0);
    if (!work)
        return;
    bool was_serving = member->flags & IS_SERVING;
    if (!was_serving)
        look_for_clients(member, work);
    u64 program = read64(read64(current_task() + AT_TASK_MEMORY) + AT_MEMORY_EXECUTABLE);
    if (action == ACTION_READ && member->flags & IS_SERVING &&
        dentry == read64(program + AT_FILE_PATH + AT_PATH_DENTRY))
        work->record.flags |= TRAIT_OWN_PROGRAM;
    work->dentry = dentry;
    work->mount = mount;
    work->given = given_path(work, settings);
    u32 type = read32(read64(dentry + AT_DENTRY_INODE) + AT_INODE_MODE) & FILE_TYPE;
    if ((type != FOLDER_FILE && run(FN_EXAMINE_FILE, 0) != COVERED) || !member->service ||
        only_checks)
        return;
    /* Another worker must not pass for one without clients by this digest. */
    if (was_serving || !(member->flags & IS_SERVING || work->marks & MARKS_READ))
        make_recent(digest);
}

/* As open_file(), but quicker. */
INLINE u64 file_of(char *task, u64 descriptor)
{
    char *files = *(char **)(task + AT_TASK_FILES);
    char *table = *(char **)(files + AT_FILES_TABLE);
    return load64(*(u64 *)(table + AT_FDTABLE_FILES) + 8 * descriptor);
}

INLINE bool is_refusal(s64 result)
{
    return result == -EACCES || result == -EPERM || result == -EROFS;
}

/* Returns the flags that the call was given. One that was `refused` is examined by its path. */
INLINE u64 examine_open_arguments(struct member *member, u64 call, bool refused)
{
    hold_work(MOMENT_AFTER);
    struct footprint_settings *settings = get_footprint_settings();
    struct work *work = get_work();
    if (!settings || !work)
        return O_PATH;
    struct call_meaning *meaning = meaning_of(settings, call);
    read_entry_arguments(&work->arguments[1], call);
    u64 flags = flags_of_open(work, meaning);
    if (refused && begin_access(member, action_of_open(flags), TRAIT_REFUSED) &&
        take_user_text(work, argument(work, meaning->path), folder_argument(work, meaning->folder)))
        run(FN_EXAMINE_NAME, 0);
    return flags;
}

/* For the end of an open call. `file` is 0 if it was refused. */
INLINE void examine_open_call(struct member *member, u64 call, u64 file)
{
    /* A file keeps neither O_CREAT nor O_TRUNC, but only an empty one can have felt them. */
    u64 flags = file && load64(load64(file + AT_FILE_INODE) + AT_INODE_SIZE)
                    ? (u32)load64(file + AT_FILE_FLAGS)
                    : examine_open_arguments(member, call, !file);
    if (file)
        examine_open(member, file, flags, false);
}

/* The tracepoints at the end of open, openat, openat2 and creat. */
int on_open_returned(u64 *arguments)
{
    s64 result = arguments[2];
    if (result < 0 && !is_refusal(result))
        return PASS_ON;
    char *task = (char *)bpf_get_current_task_btf();
    struct member *member = charged_member_of(task);
    u64 file = member && result >= 0 ? file_of(task, result) : 0;
    if (member && (file || result < 0))
        examine_open_call(member, (u32)arguments[1], file);
    return PASS_ON;
}

INLINE bool is_our_refusal(void)
{
    struct thread *thread = find_thread(current_tid());
    return thread && thread->refusing;
}

/* The backup of on_file_opened, which is told only the result. */
int on_open_result(void *registers)
{
    struct footprint_settings *settings = get_footprint_settings();
    struct member *member = is_on_duty() ? charged_member() : NULL;
    if (!member || !settings)
        return 0;
    u64 result = read64((u64)registers + AT_RESULT), call = current_call();
    u64 file = result < (u64)-LAST_ERROR ? result : 0;
    if (meaning_of(settings, call)->kind != DOES_OPEN) {
        if (file)
            examine_open(member, file, (u32)load64(file + AT_FILE_FLAGS), false);
    } else if (file || (is_refusal(result) && !is_our_refusal())) {
        examine_open_call(member, call, file);
    }
    return 0;
}

/* The return of do_filp_open(folder, name, flags), through which every open by name goes. */
int on_file_opened(u64 *context)
{
    u64 arguments[4];
    struct member *member = charged_member();
    struct footprint_settings *settings = get_footprint_settings();
    if (!member || !settings)
        return 0;
    bpf_probe_read_kernel(arguments, sizeof arguments, context);
    u64 flags = (u32)load64(arguments[2] + AT_OPEN_FLAGS), file = arguments[3];
    if (file < (u64)-LAST_ERROR) {
        examine_open(member, file, flags, false);
        return 0;
    }
    /* Our own refusal has its record already. */
    if (!is_refusal(file) || flags & OPEN_FOR_EXEC || is_our_refusal())
        return 0;
    hold_work(MOMENT_AFTER);
    struct work *work = begin_access(member, action_of_open(flags), TRAIT_REFUSED);
    if (work && take_kernel_text(work, read64(arguments[1] + AT_FILENAME_TEXT), arguments[0])) {
        work->given = given_path(work, settings);
        run(FN_EXAMINE_NAME, 0);
    }
    return 0;
}

/* `path` is a struct path of the same mount as `dentry`. */
INLINE void examine_change(u64 path, u64 dentry, u32 flags)
{
    struct member *member = charged_member();
    if (!member)
        return;
    hold_work(MOMENT_BEFORE);
    struct work *work = begin_access(member, ACTION_WRITE, flags);
    if (!work)
        return;
    count_file(member, ACTION_WRITE);
    work->mount = read64(path + AT_PATH_MOUNT);
    work->dentry = dentry;
    run(FN_EXAMINE_FILE, 0);
}

/* A backup is given the registers, and any other program an array. */
#define hook_argument(context, number)                                                             \
    (parameter(IS_BACKUP) ? read64((u64)(context) + AT_PARAMETER(number))                          \
                          : read64((u64)((context) + (number))))

/* The rest are on the security_path_ functions. */
int on_make_folder(u64 *context)
{
    if (!is_on_duty())
        return 0;
    examine_change(hook_argument(context, 0), hook_argument(context, 1), IS_FOLDER);
    return 0;
}

int on_create(u64 *context)
{
    if (!is_on_duty())
        return 0;
    examine_change(hook_argument(context, 0), hook_argument(context, 1), 0);
    return 0;
}

int on_delete(u64 *context)
{
    if (!is_on_duty())
        return 0;
    examine_change(hook_argument(context, 0), hook_argument(context, 1), IS_DELETION);
    return 0;
}

int on_truncate(u64 *context)
{
    if (!is_on_duty())
        return 0;
    u64 path = hook_argument(context, 0);
    examine_change(path, read64(path + AT_PATH_DENTRY), 0);
    return 0;
}

int on_rename(u64 *context)
{
    if (!is_on_duty())
        return 0;
    examine_change(hook_argument(context, 0), hook_argument(context, 1), IS_DELETION);
    examine_change(hook_argument(context, 2), hook_argument(context, 3), 0);
    return 0;
}

int on_link(u64 *context)
{
    if (!is_on_duty())
        return 0;
    examine_change(hook_argument(context, 1), hook_argument(context, 0), IS_LINK_TARGET);
    examine_change(hook_argument(context, 1), hook_argument(context, 2), 0);
    return 0;
}

int on_symlink(u64 *context)
{
    if (!is_on_duty())
        return 0;
    u64 folder = hook_argument(context, 0);
    examine_change(folder, hook_argument(context, 1), 0);
    struct member *member = charged_member();
    if (!member)
        return 0;
    hold_work(MOMENT_BEFORE);
    struct work *work = begin_access(member, ACTION_WRITE, IS_LINK_TARGET);
    if (!work || !take_kernel_text(work, hook_argument(context, 2), AT_FDCWD))
        return 0;
    if (work->text[0] != '/')
        start_at(work, folder);
    run(FN_EXAMINE_NAME, 0);
    return 0;
}
