/* The traffic selector. Signatures that select alike share one of 64 bits, and a packet goes to the
 * chain only if some bit accepts each of its fields. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/packet.c"
#include "firewall/tries.c"
#include "floods/challenge.c"
#include "floods/floods.h"
#include "floods/sources.c"
#include "signatures/flows.c"
#include "signatures/handover.c"
#include "signatures/module.h"
#include "signatures/signatures.h"

INLINE u64 chains_accepting(struct context *context, enum field field, u64 value)
{
    u64 masks = parameter(SELECTOR_TABLES + field);
    return masks ? word_at(context, masks + value) : -1;
}

INLINE bool is_selected(struct context *context, struct packet *packet)
{
    u64 chains = chains_accepting(context, FIELD_PROTOCOL, packet->protocol) &
                 chains_accepting(context, FIELD_DESTINATION_PORT, packet->destination_port) &
                 chains_accepting(context, FIELD_SOURCE_PORT, packet->source_port) &
                 chains_accepting(context, FIELD_FLAGS, packet->flags);
    if (!chains)
        return false;
    u64 after_span = find_span(context, SELECTOR_ROOT, &packet->destination, packet->is_ipv6, 1);
    u64 elsewhere = parameter(SELECTOR_TABLES + FIELD_DESTINATION);
    return chains & (after_span ? word_at(context, after_span) : elsewhere);
}

INLINE void write_address(u8 *to, struct packet *packet, struct address *address)
{
    struct flood_address mapped;
    map_address(&mapped, packet, address);
    put64(to, mapped.high);
    put64(to + 8, mapped.low);
}

INLINE u64 byte_at(struct context *context, u64 offset)
{
    u8 *at = bytes_at(context, offset);
    return untracked(context, is_past_end(context, at, 1) ? 0 : *at);
}

INLINE u64 payload_offset(struct context *context, struct packet *packet)
{
    if (packet->source_port == NO_PORT) /* ICMP's header has been passed already */
        return packet->offset;
    if (packet->protocol != TCP)
        return packet->offset + (packet->protocol == UDP ? 8 : 12);
    u64 header = (byte_at(context, packet->offset + 12) >> 4 & 0xf) * 4;
    return packet->offset + (header < TCP_HEADER ? TCP_HEADER : header);
}

INLINE u64 payload_size(struct xdp_md *frame, struct context *context, struct packet *packet,
                        u64 offset)
{
    u64 end = untracked(context, packet->limit);
    if (packet->protocol == UDP && packet->part == WHOLE) { /* the server sees no more than this */
        u64 length =
            byte_at(context, packet->offset + 4) << 8 | byte_at(context, packet->offset + 5);
        end = untracked(context,
                        length && packet->offset + length < end ? packet->offset + length : end);
    }
    if (unlikely(end > context->end - context->start)) {
        u64 frame_size = bpf_xdp_get_buff_len(frame);
        end = end < frame_size ? end : frame_size;
    }
    return untracked(context, end > offset ? end - offset : 0);
}

INLINE void describe_headers(struct context *context, struct packet *packet, struct work *work)
{
    struct ebph_packet *copy = &work->packet;
    write_address(copy->src, packet, &packet->source);
    write_address(copy->dst, packet, &packet->destination);
    copy->version = 4 + 2 * packet->is_ipv6;
    /* Cut to size, the values that stand for no port and for no ICMP type are 0. */
    copy->proto = work->values[FIELD_PROTOCOL] = packet->protocol;
    copy->sport = work->values[FIELD_SOURCE_PORT] = packet->source_port;
    copy->dport = work->values[FIELD_DESTINATION_PORT] = packet->destination_port;
    copy->icmp_type = packet->icmp_type;
    work->values[FIELD_FLAGS] = packet->flags;
    copy->flags = packet->flags < NO_FLAGS ? packet->flags : 0;
    copy->ttl = work->values[FIELD_HOP_LIMIT] =
        byte_at(context, packet->network_offset + 8 - packet->is_ipv6);
}

/* Returns only if there is no chain. `action` is what to do unless the chain drops the packet. */
INLINE void hand_to_chain(struct xdp_md *frame, struct context *context, struct packet *packet,
                          u64 outcome, u64 action)
{
    u64 flow = parameter(SIGNATURES_NAME_FLOWS) ? flow_value(frame, context, packet) : 0;
    u32 cpu = bpf_get_smp_processor_id();
    struct work *work = works.lookup(&cpu);
    if (!work)
        return;
    work->outcome = outcome;
    work->action = action;
    work->packet.reserved[LACKS_ETHERNET] = !parameter(HAS_ETHERNET);
    work->values[FIELD_FLOW] = flow;
    describe_headers(context, packet, work);
    u64 offset = work->payload_offset = untracked(context, payload_offset(context, packet));
    u64 size = work->packet.size = payload_size(frame, context, packet, offset);
    work->packet.captured = size < EBPH_PAYLOAD ? size : EBPH_PAYLOAD;
    work->packet.is_later_fragment = packet->part == LATER_FRAGMENT;
    work->values[FIELD_SIZE] = packet->part == LATER_FRAGMENT ? NO_SIZE : size;
    chain_slot.call(frame, 0);
}
