/*
 * Matching a path against all the daemon's patterns at once. Each pattern is a run of bits, one for
 * each of its characters, and a bit is set while the path so far matches up to there.
 */

#include "common/compiler.c"
#include "footprints/footprints.h"
#include "footprints/maps.c"

INLINE struct pattern_row *pattern_row(int row)
{
    return patterns.lookup(&row);
}

/* Takes one byte of the path. */
int advance_patterns(void *byte)
{
    struct work *work = get_work();
    struct pattern_row *fits = pattern_row((u8)(u64)byte), *stars = pattern_row(ROW_STARS);
    if (!work || !fits || !stars)
        return 0;
    u64 carry = 0;
#pragma nounroll
    for (int word = 0; word < PATTERN_WORDS; word++) {
        u64 bits = work->matched.words[word];
        work->matched.words[word] =
            ((bits << 1 | carry) & fits->words[word]) | (bits & stars->words[word]);
        carry = bits >> 63;
    }
    return 0;
}

/* The names are kept from the file up, and the patterns read them from the top down. */
int next_path_byte(void *turn)
{
    struct work *work = get_work();
    if (!work)
        return 1;
    u64 byte = work->end < NAMES_BYTES ? work->record.names[work->end % NAMES_BYTES] : 0;
    work->end++;
    if (!byte && !work->position)
        return 1;
    if (!byte)
        work->end = work->starts[--work->position % MAX_DEPTH];
    run(FN_ADVANCE_PATTERNS, byte ?: '/');
    return 0;
}

/* Adds one class to work->classes, if a pattern of it has matched. */
int next_class(void *turn)
{
    u32 class = (u32)(u64)turn;
    struct work *work = get_work();
    struct pattern_row *ends = pattern_row(ROW_ENDS + class);
    if (!work || !ends)
        return 1;
    u64 found = 0;
#pragma nounroll
    for (int word = 0; word < PATTERN_WORDS; word++)
        found |= work->matched.words[word] & ends->words[word];
    work->classes |= (u64) !!found << class % PATH_CLASSES;
    return 0;
}

/* Leaves in work->classes a bit for each enum path_class that the path is in. */
INLINE void classify_path(struct work *work)
{
    copy(&work->matched, pattern_row(ROW_STARTS));
    work->position = work->depth;
    work->end = NAMES_BYTES;
    repeat(NAMES_BYTES + 1, FN_NEXT_PATH_BYTE);
    repeat(PATH_CLASSES, FN_NEXT_CLASS);
    if (work->record.action != ACTION_WRITE)
        return;
    /* A folder that is made, moved or linked to stands for what is in it. */
    run(FN_ADVANCE_PATTERNS, '/');
    repeat(PATH_CLASSES, FN_NEXT_CLASS);
}
