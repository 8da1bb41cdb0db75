/*
 * Finding the profile of the file in work->program, or making one.
 *
 * The path decides first, so that a replaced executable cannot escape its profile. The stamp
 * decides next, which joins hard links, and one image's binary across containers.
 */

#include "common/compiler.c"
#include "monitor/events.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/policy.c"
#include "monitor/runs.c"
#include "monitor/scratch.c"
#include "monitor/shares.c"

enum finding { FOUND, FOUND_REPLACED, CREATED };

INLINE void key_by_path(struct scratch *work, u64 flags)
{
    copy(&work->key, &work->program);
    clear(&work->key.stamp);
    work->key.flags = flags | (work->program.flags & NAME_APPLET);
}

/* A script's stamp is its interpreter's, so its path stays in the key. */
INLINE void key_by_file(struct scratch *work)
{
    copy(&work->key, &work->program);
    work->key.root = 0;
    work->key.flags = NAME_BY_FILE | (work->program.flags & NAME_APPLET);
    if (!(work->program.flags & NAME_SCRIPT))
        clear(&work->key.path);
    if (work->program.flags & NAME_APPLET)
        bpf_probe_read_kernel(work->key.path, sizeof work->applet, work->applet);
}

INLINE bool has_file_key(struct name *program)
{
    return !(program->flags & NAME_SCRIPT) || program->flags & NAME_TRUNCATED ||
           program->root & ROOT_TRANSIENT;
}

INLINE struct alias *find_alias(struct scratch *work)
{
    struct alias *alias = aliases.lookup(&work->key);
    u32 id = alias ? alias->profile : 0;
    return id && profiles.lookup(&id) ? alias : NULL;
}

/*
 * Returns the profile that the key leads to afterwards: another exec may have come first. Only a
 * new program needs its names, and any other is found without them.
 */
INLINE u32 add_alias(struct scratch *work, u32 id, bool is_needed)
{
    struct alias alias = {id, work->user, bpf_ktime_get_ns(), work->program.stamp};
    if (aliases.lookup(&work->key) && !find_alias(work))
        aliases.delete(&work->key);
    if (!aliases.lookup(&work->key) &&
        take_entry(work->user, TABLE_OF_NAMES, is_needed ? MAX_NAMES : NAMES_A_USER,
                   is_needed ? NEVER : ROOM_FOR_FURTHER_NAMES))
        aliases.insert(&work->key, &alias);
    struct alias *stored = aliases.lookup(&work->key);
    return stored ? stored->profile : 0;
}

INLINE bool same_stamp(struct stamp *a, struct stamp *b)
{
    return !((a->inode ^ b->inode) | (a->size ^ b->size) | (a->mtime ^ b->mtime) |
             (a->generation ^ b->generation));
}

INLINE u32 create_profile(struct scratch *work)
{
    struct profile *empty = get_zeroes();
    u32 id = bpf_get_prandom_u32() | 1;
    if (origins.lookup(&id)) /* about once in 200,000 when the table is full */
        id = bpf_get_prandom_u32() | 1;
    if (!empty || !take_entry(work->user, TABLE_OF_PROFILES, PROFILES_A_USER, NEVER) ||
        origins.insert(&id, &work->program))
        return 0;
    if (!profiles.insert(&id, empty))
        return id;
    origins.delete(&id);
    return 0;
}

INLINE void discard_profile(u32 id)
{
    profiles.delete(&id);
    origins.delete(&id);
}

/* Returns 0 if there is no room for the profile. work->finding says how it was found. */
INLINE u32 find_profile(struct scratch *work)
{
    struct name *program = &work->program;
    struct alias *alias;
    u32 id = 0, created = 0;
    work->finding = FOUND;

    key_by_path(work, 0);
    alias = program->flags & NAME_TRUNCATED ? NULL : find_alias(work);
    if (alias) {
        id = alias->profile;
        /* A deleted file is typically the version before an upgrade, still running. */
        if (program->flags & NAME_DELETED || same_stamp(&alias->stamp, &program->stamp))
            return id;
        if (alias->stamp.inode) /* an imported profile has met no file yet */
            work->finding = FOUND_REPLACED;
        alias->stamp = program->stamp;
    }
    if (!id && has_file_key(program)) {
        key_by_file(work);
        alias = find_alias(work);
        id = alias ? alias->profile : 0;
    }
    /* A saved profile may know a script only under a root that was not told from its copies. */
    if (!id && work->unplaced_root && program->flags == NAME_SCRIPT) {
        key_by_path(work, 0);
        work->key.root = work->unplaced_root;
        alias = find_alias(work);
        id = alias ? alias->profile : 0;
    }
    if (!id && (program->flags & ~NAME_APPLET) == NAME_DELETED) {
        key_by_path(work, NAME_DELETED);
        alias = find_alias(work);
        if (alias)
            return alias->profile;
    }
    if (!id)
        id = created = create_profile(work);
    if (!id)
        return 0;

    u32 by_path = 0, by_file = 0;
    if (has_file_key(program)) {
        key_by_file(work);
        by_file = add_alias(work, id, created);
    }
    if (!(program->flags & NAME_TRUNCATED)) {
        key_by_path(work, program->flags & NAME_DELETED);
        by_path = add_alias(work, created && by_file ? by_file : id, created);
    }
    if (!created)
        return id;
    id = by_path ? by_path : by_file;
    if (id == created)
        work->finding = CREATED;
    else
        discard_profile(created);
    return id;
}

/* Sets the thread's profile from work->program, unless it is to be left alone. */
INLINE void enter_profile(struct scratch *work, struct thread *thread, struct settings *settings)
{
    thread->root = work->program.root;
    thread->profile = thread->watched = thread->batch = 0;
    thread->mode = MODE_IGNORE;
    work->finding = FOUND;
    if (!settings->monitoring || thread->role >= ROLE_OWN ||
        unit_is_ignored(thread->unit_rules, settings))
        return;
    u32 id = find_profile(work);
    struct profile *profile = profiles.lookup(&id);
    /* Even with no room for a profile, the thread answers for the frame that it brought. */
    thread->mode = mode_for(profile, thread->unit_rules, settings);
    if (!profile) {
        count(COUNT_LOST_PROFILES, 1);
        return;
    }
    __sync_fetch_and_add(&profile->runs, 1);
    profile->last_run = bpf_ktime_get_ns();
    thread->profile = thread->watched = id;
    note_run(work, id);
}

INLINE void report_replacement(struct scratch *work, struct thread *thread)
{
    u32 id = thread->profile;
    struct profile *profile = profiles.lookup(&id);
    u64 kind = profile && profile->state >= STATE_PROBATION ? GRAVE_RECORD : FILE_RECORD;
    if (may_send(id, kind, COST_OF_A_REPORT) &&
        report_file(EVENT_REPLACED, thread, &work->program, 0))
        return;
    /* The next run then tries again. */
    key_by_path(work, 0);
    struct alias *alias = aliases.lookup(&work->key);
    if (alias)
        alias->stamp.generation = ~work->program.stamp.generation;
}

INLINE void report_finding(struct scratch *work, struct thread *thread)
{
    if (work->finding == CREATED)
        report(EVENT_NEW_PROFILE, thread->profile, thread, .started_by = work->starter);
    else if (work->finding == FOUND_REPLACED)
        report_replacement(work, thread);
}
