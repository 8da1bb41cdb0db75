/* Whether a content is there: it is compared at the places of its key. The item of each function is
 * where the content's words are. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "signatures/context.c"
#include "signatures/module.h"
#include "signatures/scan.c"
#include "signatures/signatures.h"

#define START_SHIFT 32
enum { ABSENT, PRESENT, UNDECIDED };

INLINE u64 payload_word(struct work *work, u64 at)
{
    return *(u64 *)(work->packet.payload + within(at, EBPH_PAYLOAD));
}

/* Above the item is where in the payload the content would start. */
int compare_content(u64 argument)
{
    struct chain chain;
    if (!open_chain(&chain, argument))
        return false;
    u64 start = chain.item >> START_SHIFT, at = (u32)chain.item + CONTENT_SIZE;
    u64 end = at + 2 * chain_word(&chain, (u32)chain.item + CONTENT_WORDS);
#pragma nounroll
    for (int words = 0; words < EBPH_PAYLOAD / 8 && at != end; words++, at += 2, start += 8) {
        if ((payload_word(chain.work, start) & chain_word(&chain, at + 1)) !=
            chain_word(&chain, at))
            return false;
        opaque(at); /* or the compiler would join the two bounds into one that 6.1 cannot follow */
    }
    return true;
}

int search_places(u64 argument)
{
    struct chain chain;
    if (!open_chain(&chain, argument))
        return ABSENT;
    struct work *work = chain.work;
    u64 content = chain.item, key_length = chain_word(&chain, content + CONTENT_KEY_LENGTH);
#pragma nounroll
    for (int places = 0; places < 64; places++) {
        u64 place = fresh(work->place);
        if (place > chain_word(&chain, content + CONTENT_LAST_PLACE) ||
            place + chain_word(&chain, content + CONTENT_AFTER) >= work->packet.captured)
            return ABSENT;
        work->place = *next_place(work, key_length, place);
        /* The automaton cannot tell some bytes apart, and a call costs far more than this. */
        u64 key = payload_word(work, place + 1 - key_length) &
                  chain_word(&chain, content + CONTENT_KEY_MASK);
        if (key != chain_word(&chain, content + CONTENT_KEY_VALUE) ||
            place < chain_word(&chain, content + CONTENT_FIRST_PLACE))
            continue;
        u64 start = place - chain_word(&chain, content + CONTENT_BEFORE);
        if (call(&chain, CALL_COMPARE_CONTENT, content | start << START_SHIFT))
            return PRESENT;
    }
    return UNDECIDED;
}

/* Many signatures may share a content, so it is searched for only once in a packet. */
int find_content(u64 argument)
{
    struct chain chain;
    u32 cpu = (u16)argument;
    u64 *marks = key_marks.lookup(&cpu);
    if (!marks || !open_chain(&chain, argument))
        return false;
    u64 serial = chain.work->serial;
    u64 of_key = marks[chain_word(&chain, chain.item + CONTENT_KEY) & parameter(MARK_MASK)];
    u64 *own = &marks[chain_word(&chain, chain.item + CONTENT_MARK) & parameter(MARK_MASK)];
    if (of_key >> 16 != serial)
        return false;
    if (*own >> 16 == serial)
        return (u16)*own == PRESENT;
    chain.work->place = (u16)of_key;
    int result = UNDECIDED;
#pragma nounroll
    for (int round = 0; round < EBPH_PAYLOAD / 64 && result == UNDECIDED; round++)
        result = call(&chain, CALL_SEARCH_PLACES, chain.item);
    *own = serial << 16 | (u16)result;
    return result == PRESENT;
}
