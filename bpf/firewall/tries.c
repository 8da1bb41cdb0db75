/* Finding an address among the spans of a compiled set. firewall.h has the layout. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/packet.c"

INLINE u64 slot_part(u64 slot, enum slot part)
{
    return slot >> part & 0xff;
}

INLINE u64 find_leaf(struct context *context, u64 root, struct address *address, bool is_ipv6)
{
    u64 slot = root;
#pragma nounroll
    for (u64 depth = slot_part(root, SLOT_DEPTH); depth && slot_part(slot, SLOT_WIDTH); depth--) {
        u64 shift = slot_part(slot, SLOT_SHIFT);
        u64 half = is_ipv6 && shift >= 64 ? address->high : address->low;
        u64 choice = half >> (shift & 63) & ((1ULL << slot_part(slot, SLOT_WIDTH)) - 1);
        slot = word_at(context, (u32)slot + choice);
    }
    return slot;
}

INLINE bool is_at_most(u64 high, u64 low, u64 other_high, u64 other_low)
{
    return high < other_high || (high == other_high && low <= other_low);
}

/* Returns the offset of the word after the span that holds the address, or 0. */
INLINE u64 find_in_family(struct context *context, u64 root, struct address *address, bool is_ipv6,
                          u64 extra_words)
{
    if (!root)
        return 0;
    u64 leaf = find_leaf(context, root, address, is_ipv6);
    u64 at = (u32)leaf, high = address->high, low = address->low;
#pragma nounroll
    for (u64 span = 0; span < LEAF_SPANS && span < slot_part(leaf, SLOT_COUNT); span++) {
        if (!is_ipv6) {
            u64 ends = word_at(context, at);
            if (low <= (u32)ends)
                return low >= ends >> 32 ? at + 1 : 0;
        } else if (is_at_most(high, low, word_at(context, at + 2), word_at(context, at + 3))) {
            bool inside = is_at_most(word_at(context, at), word_at(context, at + 1), high, low);
            return inside ? at + 4 : 0;
        }
        at += (is_ipv6 ? 4 : 1) + extra_words;
    }
    return 0;
}

INLINE u64 find_span(struct context *context, enum parameter roots, struct address *address,
                     bool is_ipv6, u64 extra_words)
{
    return is_ipv6 ? find_in_family(context, parameter(roots + 1), address, true, extra_words)
                   : find_in_family(context, parameter(roots), address, false, extra_words);
}
