/*
 * What makes an access that no entry covers dangerous. This is the part of
 * ebph/footprints/dangers.py that can be sure without reading a file: wherever that might find an
 * access harmless, so does this. ebph/footprints/hints.py says what each hint means.
 */

#include "common/compiler.c"
#include "footprints/footprints.h"
#include "footprints/maps.c"
#include "footprints/patterns.c"
#include "footprints/records.c"

#define DNS_PORT 53

INLINE u32 hint(struct work *work, u64 kind, u64 place, u64 detail)
{
    u64 key = key_of(work, REACHES + kind, place, detail);
    u32 *value = hints.lookup(&key);
    return value ? *value : 0;
}

INLINE bool is_in(struct work *work, u64 class)
{
    return work->classes >> class & 1;
}

/* Goes down one folder of the path, and of the service's places, in which a name may be any. */
int next_place(void *turn)
{
    struct work *work = get_work();
    if (!work || work->position <= 1)
        return 1;
    u64 name = work->hashes[--work->position % MAX_DEPTH];
    work->folder = stir(work->folder, name);
    u64 named = stir(work->place, name);
    u32 here = hint(work, HINT_PLACE, named, 0);
    work->place = here ? named : stir(work->place, ANY_NAME);
    here = here ?: hint(work, HINT_PLACE, work->place, 0);
    work->nearness = (work->nearness & ~NEAR_IN_FOLDER) | here;
    if (work->nearness & NEAR_IN_TOP)
        work->nearness |= hint(work, HINT_SLOT, name, work->depth - work->position);
    if (work->record.action == ACTION_WRITE && hint(work, HINT_CODE, work->place, work->suffix))
        work->nearness |= NEAR_IN_TREE;
    return 0;
}

INLINE void find_place(struct work *work)
{
    work->position = work->depth;
    work->place = work->folder = work->seed;
    repeat(MAX_DEPTH, FN_NEXT_PLACE);
}

INLINE bool has_twin(struct work *work, u64 name)
{
    u32 traits = hint(work, HINT_TWIN, work->place, name);
    return traits && !(work->record.flags & TRAITS & ~traits);
}

INLINE u32 danger_of_secret(struct work *work)
{
    if (is_in(work, CLASS_SECRET))
        return DANGER_SECRET;
    return has_twin(work, work->hashes[0]) || has_twin(work, ANY_NAME) ? 0 : DANGER_SECRET;
}

INLINE bool is_secret(struct work *work)
{
    if (is_in(work, CLASS_LISTED))
        return true;
    return !is_in(work, CLASS_PUBLIC) &&
           (is_in(work, CLASS_SECRET) || is_in(work, CLASS_OWN_SECRET));
}

INLINE u32 danger_of_read(struct work *work)
{
    u32 flags = work->record.flags, nearness = work->nearness;
    if (is_secret(work))
        return danger_of_secret(work);
    if (is_in(work, CLASS_ACCOUNTS))
        return flags & TRAIT_CHOSEN && flags & TRAIT_SERVING ? DANGER_SECRET : 0;
    if (flags & TRAIT_OWN_PROGRAM)
        return DANGER_OWN_PROGRAM;
    describe_given_path(work);
    if (work->record.flags & IS_CONSTANT || is_in(work, CLASS_SYSTEM_FILE) ||
        nearness & (NEAR_IN_FOLDER | NEAR_IN_TREE) || hint(work, HINT_USED, work->path, 0))
        return 0;
    if (!(flags & TRAIT_SERVING) && nearness & NEAR_WITHOUT_CLIENT)
        return 0;
    bool is_content = work->marks & (MARKS_CODE | MARKS_CONTENT) || is_in(work, CLASS_LIBRARY);
    return is_content && nearness & NEAR_IN_TOP ? 0 : DANGER_FAR_READ;
}

INLINE u32 danger_of_write(struct work *work)
{
    u32 flags = work->record.flags;
    if (is_in(work, CLASS_PERSISTENCE))
        return DANGER_PERSISTENCE;
    if (is_secret(work))
        return danger_of_secret(work);
    if (is_in(work, CLASS_SERVER_SETTINGS))
        return is_in(work, CLASS_PUBLIC) ? 0 : DANGER_CODE;
    if (flags & (IS_LINK_TARGET | IS_FOLDER) || work->is_covered ||
        is_in(work, CLASS_COMPILED_CODE))
        return 0;
    if (work->marks & MARKS_CODE)
        return work->nearness & NEAR_IN_TREE ? 0 : DANGER_CODE;
    return is_in(work, CLASS_SYSTEM_PROGRAM) || hint(work, HINT_AMONG_CODE, work->folder, 0)
               ? DANGER_CODE
               : 0;
}

INLINE u32 danger_of_exec(struct work *work)
{
    u32 flags = work->record.flags;
    if (flags & TRAIT_OWN_FILE)
        return DANGER_OWN_FILE;
    if (flags & TRAIT_SOCKET_INPUT)
        return DANGER_SOCKET_SHELL;
    u64 doubts = work->suffix ? work->doubts & ~MAY_LACK_SUFFIX : work->doubts;
    if (doubts || has_twin(work, work->hashes[0]))
        return 0;
    return DANGER_PROGRAM;
}

INLINE u32 danger_of_endpoint(struct work *work)
{
    struct access *record = &work->record;
    u32 known = hint(work, HINT_PORT, record->protocol, record->port);
    if (record->action == ACTION_LISTEN)
        return known ? 0 : DANGER_PORT;
    if (record->port == DNS_PORT)
        return 0;
    if (hint(work, HINT_METADATA, work->path, 0))
        return DANGER_SECRET;
    return known & (is_public(record->address) ? PORT_IN_PUBLIC : PORT_KNOWN) ? 0 : DANGER_PORT;
}

/* Returns an enum danger, or 0. */
int find_danger(void *unused)
{
    struct work *work = get_work();
    if (!work)
        return 0;
    struct access *record = &work->record;
    work->classes = work->nearness = 0;
    if (record->action == ACTION_PRIVILEGE)
        return DANGER_PRIVILEGE;
    if (record->protocol)
        return danger_of_endpoint(work);
    classify_path(work);
    find_place(work);
    if (is_in(work, CLASS_KNOWN_HOSTS) && record->action != ACTION_EXEC)
        return 0;
    /* A link in the path may lead to something that it knows. */
    if (record->flags & BY_NAME && !(record->flags & TRAIT_OWN_FILE) &&
        record->action != ACTION_WRITE && hint(work, HINT_NAME, work->hashes[0], 0))
        return 0;
    if (record->action == ACTION_READ)
        return danger_of_read(work);
    if (record->action == ACTION_WRITE)
        return danger_of_write(work);
    if (record->action == ACTION_EXEC)
        return danger_of_exec(work);
    return is_in(work, CLASS_SYSTEM_SOCKET) || has_twin(work, work->hashes[0]) ||
                   has_twin(work, ANY_NAME)
               ? 0
               : DANGER_PORT;
}
