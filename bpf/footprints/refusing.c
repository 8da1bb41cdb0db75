/*
 * Deciding that an access is refused. The program that decides marks the thread, and an enforcer
 * that the kernel calls later in the same system call returns the error.
 */

#include "common/compiler.c"
#include "common/kernel.c"
#include "footprints/dangers.c"
#include "footprints/footprints.h"
#include "footprints/maps.c"
#include "footprints/sparing.c"
#include "monitor/disturbance.c"
#include "monitor/refusal.c"

INLINE bool was_high(struct work *work)
{
    u64 key = work->exact_key;
    u32 *traits = hints.lookup(&key);
    return traits && !(*traits & TRAITS & ~work->record.flags);
}

INLINE bool is_starting(struct member *member, struct guard *guard, u64 now)
{
    return !(member->flags & IS_SERVING) && now - member->started_at < guard->start_time &&
           member->started_at > guard->starts_ended_at;
}

INLINE bool is_reloading(struct member *member, struct guard *guard, u64 now)
{
    return now - member->signalled_at < guard->reload_times[member->flags & IS_SERVING];
}

INLINE bool would_be_high(struct work *work, struct guard *guard, struct thread *thread)
{
    struct access *record = &work->record;
    u64 now = bpf_ktime_get_ns();
    u32 dangers = guard->dangers[record->member.flags & IS_SERVING];
    bool is_exec = record->action == ACTION_EXEC;
    /* A server must always be able to start its workers, whatever a client has made it run. */
    u32 own = is_exec ? hint(work, HINT_USED, work->path, 0) : 0;
    if (own && (!(own & HINT_INTERPRETER) || thread->has_accepted))
        work->doubts |= MAY_BE_WORKER;
    bool is_repeat =
        was_high(work) && (!(work->doubts & MAY_BE_WORKER) || record->flags & TRAIT_OWN_FILE);
    if (is_repeat && is_exec)
        return true;
    if (is_starting(&record->member, guard, now))
        return false;
    if (is_reloading(&record->member, guard, now))
        dangers &= DANGER_OWN_FILE | DANGER_SOCKET_SHELL | DANGER_PERSISTENCE;
    else if (is_repeat)
        return true;
    return dangers && run(FN_FIND_DANGER, 0) & dangers;
}

INLINE bool can_enforce(struct work *work, u64 enforcers)
{
    struct access *record = &work->record;
    bool is_privilege = record->action == ACTION_PRIVILEGE;
    if (work->moment == MOMENT_AFTER || (is_privilege && record->privilege >= PRIVILEGE_32_BIT))
        return false;
    if (work->moment == MOMENT_EXEC || enforcers & ENFORCES_ALL)
        return true;
    if (record->protocol || (is_privilege && record->privilege == PRIVILEGE_RAW_SOCKET))
        return enforcers & ENFORCES_INET && !work->is_beyond_cgroup;
    return record->action == ACTION_CONNECT && enforcers & ENFORCES_UNIX && !work->is_beyond_cgroup;
}

/* Refuses the access in `work` if it would be high, and says so in the record's flags. */
int consider_refusal(void *unused)
{
    struct footprint_settings *own_settings = get_footprint_settings();
    struct settings *settings = get_settings();
    struct thread *thread = find_thread(current_tid());
    struct work *work = get_work();
    if (!own_settings || !settings || !thread || !work)
        return 0;
    struct access *record = &work->record;
    u64 service = record->member.service, task = current_task();
    struct guard *guard = guards.lookup(&service);
    u32 doubts = TRAIT_REFUSED | HAS_DOTS | IS_UNRESOLVED | IS_ENTRY | IS_ADOPTED;
    /* Only an exec is refused on part of its path, or a deep folder would hide any program. */
    if (record->action != ACTION_EXEC || record->flags & BY_NAME)
        doubts |= IS_CUT;
    if (!guard || record->flags & doubts || run(FN_IS_SPARED, 0) ||
        !would_be_high(work, guard, thread))
        return 0;
    if (record->action == ACTION_EXEC && runs_as_root(task)) {
        run(FN_FIND_DANGER, 0);
        if (is_in(work, CLASS_WAY_BACK_IN))
            return 0;
    }
    record->flags |= IS_REFUSABLE;
    if (settings->dry_run || !can_enforce(work, own_settings->enforcers))
        return 0;
    if (work->moment == MOMENT_EXEC) {
        if (bpf_send_signal(SIGKILL)) {
            count(COUNT_LOST_HOLDS, 1);
            return 0;
        }
        record->flags |= IS_KILLED;
    } else {
        /* The monitor counts this down as each call begins, and has yet to see this one begin. */
        thread->refusing = work->is_at_entry ? 2 : 1;
        thread->batch = 0;
    }
    record->flags |= IS_STOPPED;
    disturb_ancestors(task, bpf_ktime_get_ns());
    return 0;
}
