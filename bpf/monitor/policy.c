/* Which threads are in scope, and which of the `programs` rules governs each. */

#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/frame.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/scratch.c"

INLINE bool in_cgroup(u64 task, u64 id)
{
    u64 cgroup = cgroup_of(task);
#pragma nounroll
    for (int depth = 0; depth < MAX_CGROUP_DEPTH && cgroup; depth++) {
        if (read64(read64(cgroup + AT_CGROUP_NODE) + AT_NODE_ID) == id)
            return true;
        cgroup = read64(cgroup + AT_CGROUP_PARENT);
    }
    return false;
}

INLINE bool left_scope(u64 task, struct settings *settings)
{
    return settings->scope == SCOPE_CGROUP && !in_cgroup(task, settings->scope_id);
}

INLINE bool owned_by_root(u64 cgroup)
{
    return !read32(read64(read64(cgroup + AT_CGROUP_NODE) + AT_NODE_ATTRIBUTES) +
                   AT_ATTRIBUTES_UID);
}

/* Leaves the thread's rules in work->thread, and its unit's domain in work->program. */
INLINE void find_unit(struct scratch *work, u64 task, struct settings *settings)
{
    u64 cgroup = settings->has_units ? cgroup_of(task) : 0;
    work->thread.unit_rules = 0;
    work->program.domain = 0;
#pragma nounroll
    for (int depth = 0; depth < MAX_CGROUP_DEPTH && cgroup; depth++) {
        u64 name = read64(read64(cgroup + AT_CGROUP_NODE) + AT_NODE_NAME);
        clear(&work->unit);
        bpf_probe_read_kernel_str(&work->unit, sizeof work->unit, (void *)name);
        cgroup = read64(cgroup + AT_CGROUP_PARENT);
        struct unit *unit = units.lookup(&work->unit);
        /* In a delegated subtree a user can give a cgroup any name. */
        if (!unit || !owned_by_root(cgroup))
            continue;
        work->thread.unit_rules |= unit->rules;
        if (!work->program.domain)
            work->program.domain = unit->domain;
    }
}

INLINE u32 mode_among(u64 rules, struct profile *profile, u64 unit_rules, struct settings *settings)
{
    u64 exe_rules = profile ? profile->rules : 0;
    u64 matching =
        (exe_rules | settings->any_exe_rules) & (unit_rules | settings->any_unit_rules) & rules;
    u64 first = matching & -matching;
    if (first & settings->ignore_rules)
        return profile && profile->classified ? MODE_IGNORE : MODE_REPORT;
    return first & settings->report_rules ? MODE_REPORT : MODE_RESPOND;
}

/* A guess that leaves users and services out. The thread's next call corrects it. */
INLINE u32 mode_for(struct profile *profile, u64 unit_rules, struct settings *settings)
{
    return mode_among(~0ULL, profile, unit_rules, settings);
}

INLINE bool unit_is_ignored(u64 unit_rules, struct settings *settings)
{
    u64 possible = unit_rules | settings->any_unit_rules;
    return possible & -possible & settings->any_exe_rules & settings->ignore_rules;
}

INLINE bool is_exempt(struct thread *thread)
{
    u32 id = thread->profile;
    struct profile *profile = profiles.lookup(&id);
    if (thread->mode != MODE_RESPOND || thread->role != ROLE_NONE || thread->pid == 1)
        return true;
    if (profile && profile->upgraded)
        return true;
    return thread->grace_until && bpf_ktime_get_ns() < thread->grace_until;
}

INLINE bool may_respond(struct thread *thread, struct settings *settings)
{
    if (!(thread->frame.lfc || thread->frame.was_refused) || !settings->monitoring ||
        bpf_ktime_get_ns() >= settings->lease_until)
        return false;
    /* The pardon last: an upgrade's probation that has just ended grants one. */
    return !is_exempt(thread) && !left_scope(current_task(), settings) && !is_pardoned(thread);
}

/* The role that the file in work->program has by its path alone. */
INLINE u32 listed_role(struct scratch *work)
{
    clear(&work->key);
    copy(&work->key.path, work->program.path);
    work->key.root = work->program.root;
    u32 *role = roles.lookup(&work->key);
    return role ? *role : ROLE_NONE;
}

/* A shell is part of the login path only when the login path started it. */
INLINE u32 role_after(u32 listed, u32 starter)
{
    if (listed == ROLE_SHELL && starter != ROLE_LOGIN && starter != ROLE_SWITCH_USER)
        return ROLE_NONE;
    return listed;
}
