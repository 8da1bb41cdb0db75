/* The exact matrix of lookahead pairs. Index 0 means "never seen", and its cells stay empty. */

#include "common/call_ids.h"
#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/shares.c"

#define MAX_TILE_ROWS (MAX_INDEX / TILE_ROWS + 1)
#define MAX_TILE_COLUMNS (MAX_INDEX / TILE_COLUMNS + 1)

INLINE struct pairs *pairs_of(u32 profile)
{
    struct pairs *found = pairs.lookup(&profile);
    int first = 0;
    struct pairs *blank = blank_pairs.lookup(&first);
    if (found || !blank)
        return found;
    pairs.insert(&profile, blank);
    return pairs.lookup(&profile);
}

INLINE void touch(u32 profile)
{
    struct pairs *found = pairs.lookup(&profile);
    if (found)
        __sync_fetch_and_add(&found->epoch, 1);
}

INLINE u64 index_of(struct pairs *matrix, u64 call)
{
    opaque(call);
    return fresh(matrix->index[call % CALL_IDS]);
}

/* Returns 0 if the indexes have run out. */
INLINE u64 assign_index(struct pairs *matrix, u64 call)
{
    u64 index = index_of(matrix, call);
    if (index || matrix->indexes_used >= MAX_INDEX)
        return index;
    index = fetch_and_increment(&matrix->indexes_used) + 1;
    if (index > MAX_INDEX)
        return 0;

    /* A word holds four indexes, each written once, so four tries always settle it. */
    u64 *word = (u64 *)matrix->index + call % CALL_IDS / 4;
    u64 shift = call % 4 * 16;
#pragma nounroll
    for (int try = 0; try < 4; try++) {
        u64 old = fresh(*word);
        if (old >> shift & 0xffff)
            break;
        __sync_val_compare_and_swap(word, old, old | index << shift);
    }
    return index_of(matrix, call);
}

INLINE struct tile *find_tile(u32 profile, struct pairs *matrix, u64 row, u64 column, bool create)
{
    struct tile_key key = {profile, row, column};
    if (!row && !column)
        return &matrix->first;
    struct tile *tile = tiles.lookup(&key);
    if (tile || !create)
        return tile;
    struct tile *empty = get_zeroes();
    u64 room = row > 1 || column > 1 ? ROOM_FOR_FAR_TILES : MAX_EXTRA_TILES;
    u32 user = paying_user(current_task());
    if (empty && take_entry(user, TABLE_OF_TILES, TILES_A_USER, room)) {
        tiles.insert(&key, empty);
        tile_payers.update(&key, &user);
    }
    return tiles.lookup(&key);
}

/* The 8 bytes of the train set that hold a cell. The test set's lie TILE_CELLS further on. */
INLINE u64 *find_word(u32 profile, struct pairs *matrix, u64 row, u64 column, bool create)
{
    struct tile *tile = find_tile(profile, matrix, row / TILE_ROWS, column / TILE_COLUMNS, create);
    u64 word = (row % TILE_ROWS * TILE_COLUMNS + column % TILE_COLUMNS) / 8;
    opaque(word);
    return tile && word < TILE_CELLS / 8 ? (u64 *)tile->cells + word : NULL;
}

INLINE u64 bit_in_word(u64 column, u64 distance_bit)
{
    return column % 8 * 8 + distance_bit;
}

/* The distances at which `call` makes a known pair: train in the low byte, test in the next. */
INLINE u64 known_pairs(u32 profile, struct pairs *matrix, struct window *window, u64 call)
{
    u64 row = index_of(matrix, call), known = 0;
#pragma nounroll
    for (u64 slot = 0; slot < WINDOW; slot++) {
        u64 column = index_of(matrix, window->calls[slot]);
        u64 *word = find_word(profile, matrix, row, column, false);
        if (!word)
            continue;
        u64 bit = bit_in_word(column, slot);
        known |= ((word[0] >> bit & 1) | (word[TILE_CELLS / 8] >> bit & 1) << 8) << slot;
    }
    return known;
}

INLINE void add_pairs(u32 profile, struct pairs *matrix, u64 row, u64 earlier, u64 distances,
                      u64 set)
{
    u64 column = assign_index(matrix, earlier);
    if (row == IGNORED_INDEX || column == IGNORED_INDEX)
        return;
    u64 *word = row && column ? find_word(profile, matrix, row, column, true) : NULL;
    if (!word) {
        count(COUNT_LOST_PAIRS, 1);
        return;
    }
    /* Train always holds all of test, so that a call need be checked against one set only. */
    __sync_fetch_and_or(word, distances << bit_in_word(column, 0));
    if (set == SET_TEST)
        __sync_fetch_and_or(word + TILE_CELLS / 8, distances << bit_in_word(column, 0));
}

INLINE void remove_pairs(u32 profile, struct pairs *matrix, u64 call, u64 earlier, u64 distances)
{
    u64 column = index_of(matrix, earlier);
    u64 *word = find_word(profile, matrix, index_of(matrix, call), column, false);
    if (!word)
        return;
    __sync_fetch_and_and(word + TILE_CELLS / 8, ~(distances << bit_in_word(column, 0)));
    __sync_fetch_and_and(word, ~(distances << bit_in_word(column, 0)));
}

INLINE void learn_pairs(u32 profile, struct pairs *matrix, struct window *window, u64 call,
                        u64 distances)
{
    u64 row = assign_index(matrix, call);
#pragma nounroll
    for (u64 slot = 0; slot < WINDOW; slot++)
        if (distances >> slot & 1)
            add_pairs(profile, matrix, row, window->calls[slot], 1 << slot, SET_TRAIN);
}

enum rewrite { TEST_FROM_TRAIN, TRAIN_FROM_TEST, EMPTY_BOTH };

INLINE void rewrite_sets(u32 profile, enum rewrite how)
{
    struct pairs *matrix = pairs.lookup(&profile);
    if (!matrix)
        return;
#pragma nounroll
    for (u64 i = 0; i < MAX_TILE_ROWS * MAX_TILE_COLUMNS; i++) {
        u64 used = fresh(matrix->indexes_used);
        u64 row = i / (used / TILE_COLUMNS + 1), column = i % (used / TILE_COLUMNS + 1);
        if (row > used / TILE_ROWS)
            break;
        struct tile *tile = find_tile(profile, matrix, row, column, false);
        if (!tile)
            continue;
        if (how == TEST_FROM_TRAIN)
            bpf_probe_read_kernel(tile->cells + TILE_CELLS, TILE_CELLS, tile->cells);
        else if (how == TRAIN_FROM_TEST)
            bpf_probe_read_kernel(tile->cells, TILE_CELLS, tile->cells + TILE_CELLS);
        else
            clear(tile);
    }
}
