/* The flood stage. Only packets that this host did not ask for are counted, or dropped. */

#include "floods/floods.h"
#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/memory.c"
#include "firewall/packet.c"
#include "firewall/policy.c"
#include "floods/handshakes.c"
#include "floods/maps.c"
#include "floods/meters.c"
#include "floods/sources.c"

enum { WANTED_FRAGMENT = 1ULL << 40 }; /* beside a fragment's id */

/* Services that answer with more than they are asked. Any other port is caught as plain UDP. */
INLINE bool is_service_port(u64 port)
{
    return port < 1024 || port == 1434 || port == 1900 || port == 3283 || port == 3702 ||
           port == 10001 || port == 11211 || port == 37810;
}

/* VXLAN and Geneve send to the same port both ways, so no packet looks like a reply. */
INLINE bool is_tunnelled(struct packet *packet)
{
    u64 port = packet->destination_port;
    return packet->protocol == UDP && (port == 4789 || port == 8472 || port == 6081);
}

INLINE u64 vector_of(struct packet *packet)
{
    if (packet->part == LATER_FRAGMENT)
        return VECTOR_FRAGMENT;
    if (packet->protocol == TCP) {
        u64 kind = packet->flags & (SYN | ACK | RST);
        return kind == SYN ? VECTOR_SYN : kind == (SYN | ACK) ? VECTOR_SYN_ACK : VECTOR_ACK;
    }
    if (packet->protocol == UDP)
        return is_service_port(packet->source_port) ? VECTOR_AMPLIFICATION : VECTOR_UDP;
    if (!is_icmp(packet))
        return VECTOR_OTHER;
    return packet->icmp_type == (packet->is_ipv6 ? ECHO_6 : ECHO) ? VECTOR_PING : VECTOR_ICMP;
}

INLINE u64 victim_of(struct packet *packet)
{
    struct flood_address destination;
    map_address(&destination, packet, &packet->destination);
    u32 *own = victims.lookup(&destination);
    return own ? *own : mix(mix(0, destination.high), destination.low) % SHARED_VICTIMS;
}

INLINE bool is_of_a_connection(struct xdp_md *frame, struct context *context, struct packet *packet,
                               u64 now)
{
    u64 flow = flow_hash(packet, false);
    if (answers_syn_ack(packet, flow, now)) {
        note_proof(packet, now);
        note_flow(context, packet, false);
        return true;
    }
    if (packet->flags & RST && returns_cookie(packet, flow, now)) {
        note_proof(packet, now);
        return true;
    }
    return has_open_socket(frame, packet);
}

INLINE bool is_wanted(struct xdp_md *frame, struct context *context, struct packet *packet, u64 now)
{
    if (packet->part == LATER_FRAGMENT)
        return recall_first_fragment(context, packet, WANTED_FRAGMENT);
    if (is_neighbour_discovery(packet))
        return true;
    if (is_icmp_error(packet))
        return quotes_own_packet(context, packet);
    if (!could_be_reply(packet))
        return false;
    return recall_flow(context, packet, false) ||
           (is_tunnelled(packet) && is_udp_peer(packet, now)) ||
           (packet->protocol == TCP && is_of_a_connection(frame, context, packet, now));
}

/* Returns what becomes of an unwanted packet, or 0 to leave that as it was. */
INLINE u64 judge_unasked(struct xdp_md *frame, struct context *context, struct packet *packet,
                         u64 now)
{
    u64 victim = untracked(context, victim_of(packet)),
        vector = untracked(context, vector_of(packet));
    u64 verdict = untracked(context, check_source(context, packet, victim, vector, now));
    u32 index = victim * VECTORS + vector;
    struct meter *meter = meters.lookup(&index);
    struct meter_count *own = meter_counts.lookup(&index);
    if (!meter || !own)
        return 0;
    own->packets++;
    own->bytes += bpf_xdp_get_buff_len(frame);
    u64 refusal = (u8)verdict;
    if (!refusal && vector == VECTOR_SYN && now < meter->dropping_until && is_proven(packet, now))
        return 0;
    count_in_meter(context, packet, meter, own, index, verdict >> 8, now);
    refusal = untracked(context, refusal || now >= meter->dropping_until ? refusal : DROP_FLOOD);
    if (!refusal)
        return 0;
    /* Even a listed address may have been forged, so its owner can still prove itself. */
    if (vector == VECTOR_SYN)
        refusal = untracked(context, examine_syn(context, packet, meter, now, refusal));
    if (refusal == PASS_RETRY)
        return refusal;
    own->dropped++;
    return parameter(FLOOD_DROPS) ? refusal : PASS_FLOOD;
}

INLINE u64 apply_flood_limits(struct xdp_md *frame, struct context *context, struct packet *packet,
                              u64 outcome)
{
    u64 now = coarse_time(context);
    if (!untracked(context, is_wanted(frame, context, packet, now)))
        return judge_unasked(frame, context, packet, now) ?: outcome;
    if (packet->part == FIRST_FRAGMENT)
        note_first_fragment(context, packet, WANTED_FRAGMENT);
    return outcome;
}
