/* Where a service begins: in a unit, at a container's first process, or at a listener. */

#include "common/compiler.c"
#include "common/kernel.c"
#include "footprints/footprints.h"
#include "footprints/maps.c"
#include "footprints/names.c"
#include "footprints/records.c"
#include "monitor/paths.c"

#define DOT_SERVICE 0x656369767265732eULL
#define USER_AT 0x4072657375ULL /* a user's own systemd, under which that user names the units */
#define HASHED_TEXT_BYTES 256

/* Stirs a word of work->text into work->path. */
int next_word(void *turn)
{
    struct work *work = get_work();
    if (work)
        work->path = stir(work->path, ((u64 *)work->text)[(u64)turn % (GIVEN_BYTES / 8)]);
    return 0;
}

INLINE void clear_text(struct work *work)
{
    bpf_probe_read_kernel(work->text, HASHED_TEXT_BYTES, get_zeroes());
}

INLINE u64 hash_text(struct work *work, u64 start)
{
    work->path = start;
    repeat(HASHED_TEXT_BYTES / 8, FN_NEXT_WORD);
    return work->path;
}

/* The topmost unit wins, since a service may make cgroups of any name below its own. */
int next_cgroup(void *turn)
{
    struct work *work = get_work();
    if (!work || !work->cgroup)
        return 1;
    u64 name = read64(read64(work->cgroup + AT_CGROUP_NODE) + AT_NODE_NAME);
    s64 size = bpf_probe_read_kernel_str(work->text, HASHED_TEXT_BYTES, (void *)name);
    if (size > 9 && read64(name + size - 9) == DOT_SERVICE)
        work->unit_name = (*(u64 *)work->text & 0xffffffffffULL) == USER_AT ? 0 : name;
    work->cgroup = read64(work->cgroup + AT_CGROUP_PARENT);
    return 0;
}

/* Leaves in work->unit a hash of the name of work->task's service unit, or 0. */
int find_unit_of_task(void *unused)
{
    struct footprint_settings *settings = get_footprint_settings();
    struct work *work = get_work();
    if (!settings || !work)
        return 0;
    work->cgroup = cgroup_of(work->task);
    work->unit = work->unit_name = 0;
    repeat(MAX_CGROUP_DEPTH, FN_NEXT_CGROUP);
    if (!work->unit_name)
        return 0;
    clear_text(work);
    bpf_probe_read_kernel_str(work->text, HASHED_TEXT_BYTES, (void *)work->unit_name);
    u64 unit = hash_text(work, settings->seed);
    /* A daemon that was started from inside a unit would see all else there as one service. */
    work->unit = unit == settings->own_unit ? 0 : unit;
    return 0;
}

INLINE void leave_service(struct member *member)
{
    hand_in_counts(member);
    member->service = member->origin = member->signalled_at = 0;
    member->flags &= IS_FORKED;
}

INLINE void enter_service(struct member *member, u64 origin, u32 flags)
{
    member->service = 0;
    member->origin = origin;
    member->started_at = bpf_ktime_get_ns();
    member->flags |= flags;
}

/* Asks the daemon which service the origin is, unless it has said so already. */
INLINE void announce(struct member *member, u32 kind, u64 task, u32 flags)
{
    u64 origin = member->origin;
    if (service_of_origin.lookup(&origin) && !(flags & IS_ADOPTED))
        return;
    struct work *work = begin_access(member, kind, flags);
    if (!work)
        return;
    work->task = task;
    if (kind == FOUND_UNIT) {
        s64 size = bpf_probe_read_kernel_str(work->record.names, HASHED_TEXT_BYTES,
                                             (void *)work->unit_name);
        work->record.size = size > 0 ? size : 0;
    }
    run(FN_SEND_ACCESS, BUDGET_ORIGINS);
}

INLINE bool is_login_program(u32 tid)
{
    struct thread *thread = find_thread(tid);
    return thread && thread->role == ROLE_LOGIN;
}

int found_listener(void *unused)
{
    struct member *member = watched_member();
    /* A session that has run nothing yet is still sshd, forwarding a port for its user. */
    if (!member || member->flags & IS_SESSION || is_charged(member) ||
        member->origin == member->command)
        return 0;
    leave_service(member);
    enter_service(member, member->command, is_login_program(current_tid()) ? IS_LOGIN : 0);
    announce(member, FOUND_LISTENER, current_task(), 0);
    return 0;
}

/* Only root can start a container from within a service. Anyone else's stays in that service. */
INLINE bool begins_container(struct member *member, u64 task, struct thread *thread,
                             struct host *host)
{
    u64 pid = read64(task + AT_TASK_THREAD_PID), level = read32(pid + AT_PID_LEVEL);
    if (level <= host->pid_level || read32(pid + AT_PID_NUMBERS + level * SIZE_UPID) != 1 ||
        thread->root == ROOT_HOST || (member->flags & IS_CONTAINER && !(member->flags & IS_FORKED)))
        return false;
    u64 mounts = read64(read64(task + AT_TASK_NAMESPACES) + AT_NAMESPACES_MOUNT);
    return !is_charged(member) || read64(mounts + AT_MOUNTS_OWNER) == host->user_namespace;
}
