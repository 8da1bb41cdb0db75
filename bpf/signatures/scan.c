/* The one pass over a payload, which finds every place of every key. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "signatures/context.c"
#include "signatures/handover.c"
#include "signatures/module.h"
#include "signatures/signatures.h"

#define STREAMS 8
#define TURN 2 /* steps of one stream before the next */
#define BLOCK 32

INLINE u64 take_turn(u8 *rows, u8 *bytes, u32 *trail, u64 row, u64 *flags)
{
#pragma unroll
    for (int at = 0; at < TURN; at++) {
        u8 *column = rows + bytes[at] % SYMBOLS * sizeof(u32);
        opaque(column);
        u64 step = trail[at] = *(u32 *)(column + row);
        *flags |= step;
        opaque(*flags);
        row = step & parameter(AUTOMATON_MASK);
    }
    return row;
}

/* Each step waits for the load before it, so several streams take a share of the payload each, side
 * by side. That hides the cache misses of a large automaton. A stream runs on for a key's length
 * into the next one's share, and there overwrites what that one found without knowing what came
 * before. Returns whether it met a trigger. */
int scan_payload(u64 argument)
{
    u32 first = 0, cpu = (u16)argument;
    struct work *work = works.lookup(&cpu);
    u8 *rows = (u8 *)automaton.lookup(&first);
    if (!work || !rows)
        return false;
    u64 round = STREAMS * KEY_BYTES;
    u64 rounds = (work->packet.captured + round - KEY_BYTES - 1) / round;
    u64 share = within(rounds, 2 * EBPH_PAYLOAD / round) * KEY_BYTES;
    u64 row_of[STREAMS] = {}, flags = 0;
#pragma nounroll
    for (u64 done = 0; done < share + KEY_BYTES && done < EBPH_PAYLOAD / STREAMS + KEY_BYTES;
         done += TURN) {
        u8 *bytes = work->packet.payload + done;
        u32 *trail = work->trail + done;
#pragma unroll
        for (int stream = 0; stream < STREAMS; stream++, bytes += share, trail += share) {
            opaque(bytes); /* or each stream's pointers would take room on the stack */
            opaque(trail);
            row_of[stream] = take_turn(rows, bytes, trail, row_of[stream], &flags);
        }
    }
    return flags & ENDS_TRIGGER;
}

/* The item is where the key's words are. */
int trigger(u64 argument)
{
    struct chain chain;
    if (!open_chain(&chain, argument))
        return 0;
    u64 at = chain_word(&chain, chain.item + KEY_TRIGGERS);
    u64 pairs = chain_word(&chain, chain.item + KEY_TRIGGER_COUNT);
#pragma nounroll
    for (u64 pair = 0; pair < parameter(RULE_WORDS) && pair < pairs; pair++, at += 2) {
        u64 word = within(chain_word(&chain, at), CHAIN_WORDS);
        u64 *words = &chain.work->triggered_words[word / 64];
        u64 *bits = &chain.work->triggered[word];
        *bits = (*bits & -(*words >> word % 64 & 1)) | chain_word(&chain, at + 1);
        *words |= 1ULL << word % 64;
    }
    return 0;
}

INLINE u16 *next_place(struct work *work, u64 key_length, u64 place)
{
    u64 size = KEY_BYTES * EBPH_PAYLOAD;
    return &work->next_places[within((key_length - 1) * EBPH_PAYLOAD + place, size)];
}

/* Links each key's places, first to last. The item is where the block starts. */
int mark_block(u64 argument)
{
    struct chain chain;
    u32 cpu = (u16)argument;
    u64 *marks = key_marks.lookup(&cpu);
    if (!marks || !open_chain(&chain, argument))
        return 0;
    struct work *work = chain.work;
#pragma nounroll
    for (int back = BLOCK - 1; back >= 0; back--) {
        u64 place = within(chain.item + back, EBPH_PAYLOAD), step = work->trail[place];
        if (!(step & ENDS_KEY) || place >= work->packet.captured)
            continue;
        u64 key = chain_word(&chain, parameter(KEYS_BY_STATE) + step / ROW_BYTES);
#pragma nounroll
        for (int keys = 0; keys < KEY_BYTES && key; keys++) {
            u64 words = parameter(KEYS) + key * KEY_SIZE,
                *mark = &marks[key & parameter(MARK_MASK)];
            u64 later = *mark, is_new = later >> 16 != work->serial;
            *mark = work->serial << 16 | place;
            *next_place(work, chain_word(&chain, words + KEY_LENGTH), place) =
                is_new ? NO_PLACE : later;
            if (is_new && step & ENDS_TRIGGER)
                call(&chain, CALL_TRIGGER, words);
            key = chain_word(&chain, words + KEY_SUFFIX);
        }
    }
    return 0;
}
