/* Whether an entry of the service's footprint covers an access. The functions return an enum
 * coverage. */

#include "common/compiler.c"
#include "footprints/footprints.h"
#include "footprints/maps.c"
#include "footprints/names.c"
#include "footprints/records.c"
#include "footprints/refusing.c"

INLINE u32 marks_of(u64 kind, u64 hash)
{
    u64 key = stir(kind + 1, hash);
    u32 *marks = markers.lookup(&key);
    return marks ? *marks : 0;
}

INLINE bool has_entry(struct work *work, u64 reach, u64 target, u64 detail)
{
    u64 key = key_of(work, reach, target, detail);
    u32 *traits = entries.lookup(&key);
    return traits && !(work->record.flags & TRAITS & ~*traits);
}

/* Code is covered only by an entry with its own suffix. */
INLINE bool folder_covers(struct work *work, u64 reach)
{
    bool is_code = work->marks & MARKS_CODE;
    return (!is_code && has_entry(work, reach, work->path, ANY_SUFFIX)) ||
           has_entry(work, reach, work->path, work->suffix);
}

/* Goes down one name. Every marker on the way counts, so it goes on after a folder has matched. */
int step_down(void *turn)
{
    struct work *work = get_work();
    if (!work || !work->position)
        return 1;
    bool is_leaf = !--work->position;
    if (!work->is_covered)
        work->is_covered = folder_covers(work, REACH_TREE);
    if (!work->is_covered && is_leaf)
        work->is_covered = folder_covers(work, REACH_FOLDER);
    u64 at = fresh(work->position) % MAX_DEPTH, name = work->hashes[at];
    work->marks |= marks_of(MARK_STEM, work->stems[at]);
    if (at + 1 < work->depth)
        work->marks |= marks_of(MARK_PAIR, stir(work->hashes[(at + 1) % MAX_DEPTH], name));
    work->path = stir(work->path, name);
    work->marks |= marks_of(MARK_NAME, name) | marks_of(MARK_PATH, work->path);
    return 0;
}

INLINE void count_access(struct work *work, struct service *service)
{
    u64 action = work->record.action;
    if (service && action < ACTIONS && action != ACTION_READ && action != ACTION_WRITE &&
        work->moment != MOMENT_CHECK)
        __sync_fetch_and_add(&service->counts.accesses[action], 1);
}

INLINE void track_own_files(struct work *work, struct service *service)
{
    struct access *record = &work->record;
    if (!service || record->flags & (TRAIT_REFUSED | IS_LINK_TARGET | IS_DELETION))
        return;
    u32 *written = &service->written[work->path % WRITTEN_SLOTS], hash = work->path >> 32;
    if (record->action == ACTION_WRITE && work->moment != MOMENT_CHECK)
        *written = hash;
    else if (record->action == ACTION_EXEC && *written == hash)
        record->flags |= TRAIT_OWN_FILE;
}

INLINE u64 digest_of(struct work *work, u64 target, u64 detail)
{
    struct footprint_settings *settings = get_footprint_settings();
    u64 digest = stir(key_of(work, REACH_EXACT, target, detail), work->record.member.origin);
    return stir(stir(digest, work->record.flags & ~IS_ENTRY), settings ? settings->epoch : 0);
}

/* For an access that nothing covers. */
INLINE int refuse_or_report(struct work *work, u64 budget)
{
    run(FN_CONSIDER_REFUSAL, 0);
    if (work->moment != MOMENT_CHECK || work->record.flags & IS_STOPPED)
        run(FN_SEND_ACCESS, budget);
    return NOT_COVERED;
}

/* For the names that are in `work`. */
int examine_path(void *unused)
{
    struct work *work = get_work();
    if (!work)
        return COVERED;
    struct access *record = &work->record;
    if (record->flags & IN_NO_FOLDER) {
        if (record->action != ACTION_EXEC)
            return COVERED;
        record->flags |= TRAIT_OWN_FILE;
    }
    work->marks = marks_of(MARK_SUFFIX, work->suffix) | marks_of(MARK_LEAF, work->hashes[0]);
    work->path = work->seed;
    work->position = work->depth;
    work->is_covered = false;
    repeat(MAX_DEPTH, FN_STEP_DOWN);
    struct service *service = service_of(&record->member);
    count_access(work, service);
    track_own_files(work, service);

    u64 is_marked = work->marks >> record->action & 1;
    u32 doubts = record->flags & (HAS_DOTS | IS_CUT | IS_UNRESOLVED);
    if (record->flags & TRAIT_OWN_PROGRAM)
        work->is_covered = false;
    if (!is_marked && !doubts && (work->is_covered || record->flags & IS_LINK_TARGET))
        return COVERED;
    if (work->marks & MARKS_ACCOUNTS) {
        describe_given_path(work);
        record->flags |= record->flags & IS_CONSTANT ? 0 : TRAIT_CHOSEN;
    }
    record->digest = digest_of(work, work->path, 0);
    if ((!doubts && has_entry(work, REACH_EXACT, work->path, 0)) || is_recent(record->digest))
        return record->flags & IS_CONSTANT ? COVERED_THIS_TIME : COVERED;
    bool is_file = record->action == ACTION_READ || record->action == ACTION_WRITE;
    work->exact_key = key_of(work, REACH_EXACT, work->path, 0);
    refuse_or_report(work, !is_file    ? BUDGET_OTHER
                           : is_marked ? BUDGET_MARKED_FILES
                                       : BUDGET_FILES);
    /* Or a refused write to a program would make it a file of the service's own. */
    if (service && record->action == ACTION_WRITE && record->flags & IS_STOPPED)
        service->written[work->path % WRITTEN_SLOTS] = 0;
    return NOT_COVERED;
}

/* For the file at work->dentry. */
int examine_file(void *unused)
{
    run(FN_WALK_UP, 0);
    return run(FN_EXAMINE_PATH, 0);
}

/* For the text that take_text() has accepted. */
int examine_name(void *unused)
{
    struct work *work = get_work();
    if (!work)
        return COVERED;
    repeat(GIVEN_BYTES, FN_STEP_BACK);
    if (!(work->record.flags & IS_CUT))
        run(FN_WALK_UP, 0);
    return run(FN_EXAMINE_PATH, 0);
}

/* For the record's address and port, or its privilege. */
int examine_target(void *unused)
{
    struct work *work = get_work();
    if (!work)
        return COVERED;
    struct access *record = &work->record;
    u64 address = stir(stir(work->seed, record->address[0]), record->address[1]);
    u64 protocol = (u64)record->protocol << 32, port = protocol | record->port | record->privilege;
    count_access(work, service_of(&record->member));
    if (has_entry(work, REACH_ADDRESS, address, port) ||
        has_entry(work, REACH_ADDRESS, address, protocol | ANY_PORT) ||
        (is_public(record->address) && has_entry(work, REACH_PUBLIC, 0, port)))
        return COVERED;
    record->digest = digest_of(work, address, port);
    if (is_recent(record->digest))
        return COVERED;
    work->path = address;
    work->exact_key = key_of(work, REACH_ADDRESS, address, port);
    return refuse_or_report(work, BUDGET_OTHER);
}

INLINE bool examine_privilege(struct member *member, u32 privilege)
{
    struct work *work = begin_access(member, ACTION_PRIVILEGE, 0);
    if (!work)
        return COVERED;
    work->record.privilege = privilege;
    return run(FN_EXAMINE_TARGET, 0);
}
