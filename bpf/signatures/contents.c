/* Whether a content is there: it is compared at the places of its key. The item of each function is
 * where the content's words are. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "signatures/context.c"
#include "signatures/module.h"
#include "signatures/scan.c"
#include "signatures/signatures.h"

#define START_SHIFT 32
#define COLLECTS (1ULL << 46) /* in an item: each place is to be noted, and the search goes on */
enum { ABSENT, PRESENT, UNDECIDED };

/* Places after a content's last byte. */
struct end_list {
    u64 count;
    u64 read;
    u16 ends[EBPH_PAYLOAD];
};

/* One list has the ends of a sequence so far, and the other is filling with those of the next
 * content. */
struct ends {
    u64 filling;
    u64 kept;
    struct end_list lists[2];
};

BPF_ARRAY(end_lists, struct ends, 1); /* made with one for each CPU */

INLINE u64 payload_word(struct work *work, u64 at)
{
    return *(u64 *)(work->packet.payload + within(at, EBPH_PAYLOAD));
}

INLINE void collect_end(u32 cpu, u64 end)
{
    struct ends *ends = end_lists.lookup(&cpu);
    if (!ends)
        return;
    struct end_list *list = &ends->lists[within(ends->filling, 2)];
    list->ends[within(list->count++, EBPH_PAYLOAD)] = end;
}

/* Above the item is where in the payload the content would start. */
int compare_content(u64 argument)
{
    struct chain chain;
    if (!open_chain(&chain, argument))
        return false;
    u64 content = (u32)chain.item, start = chain.item >> START_SHIFT & (EBPH_PAYLOAD - 1);
    u64 after = start + chain_word(&chain, content + CONTENT_BEFORE) + 1 +
                chain_word(&chain, content + CONTENT_AFTER);
    u64 rest = chain.work->packet.size - after;
    if (rest < chain_word(&chain, content + CONTENT_LEAST_REST) ||
        rest > chain_word(&chain, content + CONTENT_MOST_REST))
        return false;
    u64 at = content + CONTENT_SIZE, end = at + 2 * chain_word(&chain, content + CONTENT_WORDS);
#pragma nounroll
    for (int words = 0; words < EBPH_PAYLOAD / 8 && at != end; words++, at += 2, start += 8) {
        if ((payload_word(chain.work, start) & chain_word(&chain, at + 1)) !=
            chain_word(&chain, at))
            return false;
        opaque(at); /* or the compiler would join the two bounds into one that 6.1 cannot follow */
    }
    if (!(chain.item & COLLECTS))
        return true;
    collect_end(chain.cpu, after);
    return false;
}

int search_places(u64 argument)
{
    struct chain chain;
    if (!open_chain(&chain, argument))
        return ABSENT;
    struct work *work = chain.work;
    u64 content = (u32)chain.item, key_length = chain_word(&chain, content + CONTENT_KEY_LENGTH);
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
        u64 item = content | start << START_SHIFT | (chain.item & COLLECTS);
        if (call(&chain, CALL_COMPARE_CONTENT, item))
            return PRESENT;
    }
    return UNDECIDED;
}

/* Returns whether the content's key is in the payload at all. */
INLINE bool go_to_first_place(struct chain *chain, u64 content)
{
    u32 cpu = chain->cpu;
    u64 *marks = key_marks.lookup(&cpu);
    if (!marks)
        return false;
    u64 of_key = marks[chain_word(chain, content + CONTENT_KEY) & parameter(MARK_MASK)];
    chain->work->place = (u16)of_key;
    return of_key >> 16 == chain->work->serial;
}

INLINE int search_every_place(struct chain *chain, u64 item)
{
    int result = UNDECIDED;
#pragma nounroll
    for (int round = 0; round < EBPH_PAYLOAD / 64 && result == UNDECIDED; round++)
        result = call(chain, CALL_SEARCH_PLACES, item);
    return result;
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
    u64 *own = &marks[chain_word(&chain, chain.item + CONTENT_MARK) & parameter(MARK_MASK)];
    if (!go_to_first_place(&chain, chain.item))
        return false;
    if (*own >> 16 == serial)
        return (u16)*own == PRESENT;
    int result = search_every_place(&chain, chain.item);
    *own = serial << 16 | (u16)result;
    return result == PRESENT;
}
