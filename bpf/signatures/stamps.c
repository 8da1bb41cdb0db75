/*
 * Carrying a held packet's mark from XDP, which cannot set one, to tc, which can.
 *
 * Not every kernel and driver gives XDP room for metadata. So the frame's source address is swapped
 * for a stand-in that names a stamp, and tc swaps it back. That also keeps GRO from merging the
 * packet with another. A device without Ethernet runs both programs back to back, so there a CPU's
 * own word will do.
 */

#include "common/compiler.c"
#include "signatures/holding.h"

#define STAMPS (2 * MOST_HELD)
#define SOURCE_AT 6
#define STAND_IN 0xea /* the first byte: one host's address, and no vendor's */

struct stamp {
    u64 stand_in;
    u64 source;
    u64 mark;
};

/* Handed from one daemon to the next. */
BPF_ARRAY(stamps, struct stamp, STAMPS);
BPF_PERCPU_ARRAY(next_mark, u32, 1);

INLINE u64 read_source(u8 *frame)
{
    return *(u16 *)(frame + SOURCE_AT) | (u64) * (u32 *)(frame + SOURCE_AT + 2) << 16;
}

/* `number` differs for all the packets that are on their way. */
INLINE void stamp_frame(struct xdp_md *frame, bool has_ethernet, u64 number, u32 mark)
{
    u32 first = 0, index = number % STAMPS;
    u32 *next = next_mark.lookup(&first);
    struct stamp *stamp = stamps.lookup(&index);
    u8 *link = (u8 *)(u64)frame->data;
    if (!next || !stamp || (u64)(link + 2 * SOURCE_AT) > frame->data_end)
        return;
    if (!has_ethernet) {
        *next = mark;
        return;
    }
    /* The random part keeps a neighbour from forging it. */
    u64 stand_in = STAND_IN | index << 8 | (u64)(bpf_get_prandom_u32() >> 8) << 24;
    *stamp = (struct stamp){stand_in, read_source(link), mark};
    *(u16 *)(link + SOURCE_AT) = stand_in;
    *(u32 *)(link + SOURCE_AT + 2) = stand_in >> 16;
}

INLINE void mark_by_stamp(struct __sk_buff *buffer, bool has_ethernet)
{
    u32 index = 0;
    if (!has_ethernet) {
        u32 *next = next_mark.lookup(&index);
        if (next && *next) {
            buffer->mark = *next;
            *next = 0;
        }
        return;
    }
    u8 *link = (u8 *)(u64)buffer->data;
    if ((u64)(link + 2 * SOURCE_AT) > buffer->data_end || link[SOURCE_AT] != STAND_IN)
        return;
    u64 source = read_source(link);
    index = (u16)(source >> 8);
    struct stamp *stamp = stamps.lookup(&index);
    if (!stamp || stamp->stand_in != source)
        return;
    stamp->stand_in = 0;
    buffer->mark = stamp->mark;
    bpf_skb_store_bytes(buffer, SOURCE_AT, &stamp->source, SOURCE_AT, 0);
}
