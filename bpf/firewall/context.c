/* What every stage works with: the packet's bytes, the table, the clock and the counters. */

#include "common/compiler.c"
#include "common/parameters.c"
#include "firewall/firewall.h"
#include "firewall/maps.c"

struct context {
    u8 *start, *end;
    u64 *table;
    struct filter_state *state;
    u64 zero;
    u64 detail; /* the rule or the signature that decided, for a capture */
};

INLINE bool open_context(struct context *context, u64 start, u64 end)
{
    u32 first = 0;
    context->start = (u8 *)start;
    context->end = (u8 *)end;
    context->table = table.lookup(&first);
    context->state = state.lookup(&first);
    if (!context->table || !context->state)
        return false;
    context->detail = context->zero = context->state->zero;
    return true;
}

/* Hides a value from the verifier, which would otherwise check all that follows once for each way
 * of arriving at it. */
INLINE u64 untracked(struct context *context, u64 value)
{
    value ^= context->zero;
    asm("" : "+r"(value)); /* or the compiler would let a second call undo the first */
    return value;
}

INLINE u64 word_at(struct context *context, u64 offset)
{
    return context->table[offset & parameter(TABLE_MASK)];
}

/* Up to one tick behind, and several times cheaper than the exact time. */
INLINE u64 coarse_time(struct context *context)
{
    return parameter(IS_REPLAY) ? context->state->clock : bpf_ktime_get_coarse_ns();
}

INLINE u64 exact_time(struct context *context)
{
    return parameter(IS_REPLAY) ? context->state->clock : bpf_ktime_get_ns();
}

INLINE void count(u32 counter)
{
    u64 *total = outcomes.lookup(&counter);
    if (total)
        ++*total;
}

INLINE bool is_drop(enum outcome outcome)
{
    return outcome >= DROP_POLICY;
}
