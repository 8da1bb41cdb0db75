/* Contents that are placed relative to each other.
 *
 * A sequence keeps every place at which it could have got this far, in order. Each link merges
 * those with the places of its own content, so nothing is ever tried twice. */

#include "common/compiler.c"
#include "signatures/contents.c"
#include "signatures/context.c"
#include "signatures/module.h"
#include "signatures/signatures.h"

/* The item is a link's words. For a negated content it keeps the sequence's ends that the content
 * does not follow. For any other it keeps the content's ends that follow one of the sequence's.
 * Returns whether it has finished. */
int filter_ends(u64 argument)
{
    struct chain chain;
    u32 cpu = (u16)argument;
    struct ends *ends = end_lists.lookup(&cpu);
    if (!ends || !open_chain(&chain, argument))
        return true;
    u64 content = chain_word(&chain, chain.item + LINK_CONTENT);
    u64 is_negated = chain_word(&chain, content + CONTENT_IS_NEGATED);
    s64 least = chain_word(&chain, chain.item + LINK_LEAST);
    s64 most = chain_word(&chain, chain.item + LINK_MOST);
    s64 nearest = is_negated ? least : -most, farthest = is_negated ? most : -least;
    struct end_list *own = &ends->lists[within(ends->filling ^ is_negated, 2)];
    struct end_list *other = &ends->lists[within(ends->filling ^ is_negated ^ 1, 2)];
#pragma nounroll
    for (int steps = 0; steps < 64; steps++) {
        u64 at = fresh(own->read), other_at = fresh(other->read);
        if (at >= own->count) {
            own->count = ends->kept;
            return true;
        }
        s64 end = own->ends[within(at, EBPH_PAYLOAD)];
        s64 gap = other->ends[within(other_at, EBPH_PAYLOAD)] - end;
        /* Comparisons by their signs, since the verifier would follow each branch 64 times over. */
        u64 has_other = (other_at - other->count) >> 63;
        u64 is_behind = has_other & (u64)(gap - nearest) >> 63;
        u64 is_near = has_other & ((u64)(farthest - gap) >> 63 ^ 1);
        opaque(is_behind);
        opaque(is_near);
        own->ends[within(fresh(ends->kept), EBPH_PAYLOAD)] = end;
        ends->kept += (is_behind ^ 1) & (is_near ^ is_negated);
        own->read = at + (is_behind ^ 1);
        other->read = other_at + is_behind;
    }
    return false;
}

/* The item is a link's words. Returns whether the sequence can go on. */
int follow_link(u64 argument)
{
    struct chain chain;
    u32 cpu = (u16)argument;
    struct ends *ends = end_lists.lookup(&cpu);
    if (!ends || !open_chain(&chain, argument))
        return false;
    u64 content = chain_word(&chain, chain.item + LINK_CONTENT);
    ends->lists[within(ends->filling, 2)].count = 0;
    if (go_to_first_place(&chain, content))
        search_every_place(&chain, content | COLLECTS);
    ends->kept = ends->lists[0].read = ends->lists[1].read = 0;
    int is_done = chain_word(&chain, chain.item + LINK_IS_FIRST);
#pragma nounroll
    for (int round = 0; round <= 2 * EBPH_PAYLOAD / 64 && !is_done; round++)
        is_done = call(&chain, CALL_FILTER_ENDS, chain.item);
    ends->filling ^= !chain_word(&chain, content + CONTENT_IS_NEGATED);
    return ends->lists[within(ends->filling ^ 1, 2)].count != 0;
}
