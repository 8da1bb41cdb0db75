/* Sending a packet on to netfilter's queue, where it waits for an inline worker's verdict. */

#include "signatures/holding.h"
#include "common/compiler.c"
#include "signatures/context.c"
#include "signatures/signatures.h"
#include "signatures/stamps.c"

#define SERIAL_MASK ((1 << SERIAL_BITS) - 1)

/* It outlasts a chain, so that a flow keeps its order through a reload. */
BPF_F_TABLE("array", u32, struct queue_state, queue_state, 1, BPF_F_MMAPABLE);

/* All the packets of a flow have one slot, and so one worker. */
INLINE u32 slot_of(struct ebph_packet *packet)
{
    u64 *addresses = (u64 *)packet, hash = (u64)packet->sport << 16 | packet->dport;
#pragma unroll
    for (int word = 0; word < 4; word++)
        hash = mix(hash, addresses[word]);
    return (hash >> 32) % FLOW_SLOTS;
}

/* Returns whether the packet is to wait. One that needs no verdict still waits behind any of its
 * flow that does. */
INLINE bool must_wait(struct work *work, u64 now)
{
    u32 first = 0;
    struct queue_state *state = queue_state.lookup(&first);
    if (!state)
        return false;
    bool can_wait = now < state->alive_until && (s64)(state->sent - state->released) < MOST_HELD;
    if (!(work->done & WANTED_INLINE)) {
        struct flow_slot *flow = &state->slots[within(slot_of(&work->packet), FLOW_SLOTS)];
        /* The time covers a packet that was lost on its way to the queue. */
        return can_wait && (flow->sent ^ flow->released) & SERIAL_MASK &&
               now < flow->last_sent_at + 2 * state->timeout;
    }
    tally(TALLY_INLINE, 1);
    if (!can_wait) {
        tally(TALLY_LOST_VERDICTS, 1);
        work->done |= state->fails_closed ? DROPPED : 0;
    }
    return can_wait;
}

/* Returns the packet's ticket, as a worker gets it. */
INLINE u64 hold(struct xdp_md *frame, struct work *work, u64 now)
{
    u32 first = 0, slot = within(slot_of(&work->packet), FLOW_SLOTS);
    struct queue_state *state = queue_state.lookup(&first);
    if (!state)
        return 0;
    struct flow_slot *flow = &state->slots[within(slot, FLOW_SLOTS)];
    u64 serial = fetch_and_increment(&flow->sent) + 1;
    u32 ticket = (work->done & WANTED_INLINE ? NEEDS_VERDICT : 0) | slot << SERIAL_BITS |
                 (serial & SERIAL_MASK);
    flow->last_sent_at = now;
    bool has_ethernet = !work->packet.reserved[LACKS_ETHERNET];
    stamp_frame(frame, has_ethernet, fetch_and_increment(&state->sent),
                (u32)HOLD_MARK << TICKET_BITS | ticket);
    if (!has_ethernet) /* It must stay on this CPU. */
        work->action = XDP_PASS;
    return serial << WHOLE_SERIAL_AT | ticket;
}
