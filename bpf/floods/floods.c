/* The flood stage. Only packets that this host did not ask for are counted, or dropped. */

#include "floods/floods.h"
#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/memory.c"
#include "firewall/packet.c"
#include "firewall/replies.c"
#include "floods/cookies.c"
#include "floods/handshakes.c"
#include "floods/maps.c"
#include "floods/meters.c"
#include "floods/sources.c"
#include "floods/victims.c"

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

INLINE bool is_wanted(struct xdp_md *frame, struct context *context, struct packet *packet, u64 now)
{
    if (packet->part == LATER_FRAGMENT)
        return recall_first_fragment(context, packet, WANTED_FRAGMENT);
    return is_neighbour_discovery(packet) || is_established(frame, context, packet, now) ||
           (is_tunnelled(packet) && is_udp_peer(packet, now));
}

/* Returns what becomes of an unwanted packet, or 0 to leave that as it was. */
INLINE u64 judge_unasked(struct xdp_md *frame, struct context *context, struct packet *packet,
                         u64 now)
{
    u64 vector = untracked(context, vector_of(packet));
    u64 place = untracked(context, victim_of(context, packet, vector, now)),
        victim = place % VICTIMS;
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
    /* A listed source gets no answer at once, which would flood whoever owns its address. */
    if (parameter(ANSWERS_SYNS) && vector == VECTOR_SYN &&
        (refusal == DROP_FLOOD || refusal == REPLY_CHALLENGE))
        refusal = untracked(context, choose_answer(frame, context, packet, place, refusal, now));
    packet->syn_cookie = untracked(context, packet->syn_cookie);
    if (!refusal || refusal == PASS_RETRY)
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
