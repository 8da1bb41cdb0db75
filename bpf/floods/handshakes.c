/*
 * Telling real TCP clients from forged ones, with no state that forgeries could exhaust.
 *
 * A SYN is remembered, since a real client that hears nothing sends it again. It may also be
 * answered, with the kernel's SYN cookie or else with a challenge: a wrong SYN-ACK that holds a
 * cookie of ours. A real client returns that in a reset, which proves its address, and then tries
 * again.
 */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/memory.c"
#include "firewall/packet.c"
#include "firewall/replies.c"
#include "floods/floods.h"
#include "floods/maps.c"

#define GREETING_LIFE (30 * SECOND)
#define PROOF_LIFE (600 * SECOND)
#define COOKIE_PERIOD (64 * SECOND)
#define RATION_A_WINDOW 30
#define TICKS_A_SECOND 64
#define TICK_MASK 0xfff
#define UNTAGGED_MASK 0xfffffff
#define LONGEST_RETRY_SECONDS 4

enum { PROOF_SALT = 1ULL << 62 };

INLINE u64 proof_hash(struct packet *packet)
{
    struct address nobody = {};
    return hash_of(&nobody, &packet->source, PROOF_SALT);
}

INLINE void note_proof(struct packet *packet, u64 now)
{
    u64 hash = proof_hash(packet);
    u32 index = hash % HANDSHAKE_BUCKETS;
    struct bucket *bucket = proven.lookup(&index);
    if (bucket)
        note(bucket, hash, now);
}

/* Unlike `recall`, this does not prolong it: a forger could. */
INLINE bool was_seen(struct bucket *bucket, u64 hash, u64 now, u64 life)
{
    u64 time = 0;
#pragma unroll
    for (int way = 0; way < BUCKET_WAYS; way++) {
        u64 difference = bucket->ways[way].hash ^ hash;
        u64 same = ((difference | -difference) >> 63) - 1;
        opaque(same);
        time |= bucket->ways[way].time & same;
    }
    return time && time + life > now;
}

INLINE bool is_proven(struct packet *packet, u64 now)
{
    u64 hash = proof_hash(packet);
    u32 index = hash % HANDSHAKE_BUCKETS;
    struct bucket *bucket = proven.lookup(&index);
    return bucket && was_seen(bucket, hash, now, PROOF_LIFE);
}

/* On the way out. */
INLINE void note_syn_ack(struct context *context, struct packet *packet)
{
    u64 hash = mix(flow_hash(packet, true), (u32)(packet->sequence + 1));
    u32 index = hash % HANDSHAKE_BUCKETS;
    struct bucket *bucket = sent_syn_acks.lookup(&index);
    if (bucket)
        note(bucket, hash, coarse_time(context));
}

INLINE bool answers_syn_ack(struct packet *packet, u64 flow, u64 now)
{
    u64 hash = mix(flow, packet->acknowledged);
    u32 index = hash % HANDSHAKE_BUCKETS;
    struct bucket *bucket = sent_syn_acks.lookup(&index);
    return bucket && was_seen(bucket, hash, now, GREETING_LIFE);
}

INLINE u32 cookie_for(u64 flow, u64 time)
{
    struct address ours = {flow, time / COOKIE_PERIOD};
    return hash_of(&ours, &ours, 0) >> 16;
}

INLINE bool returns_cookie(struct packet *packet, u64 flow, u64 now)
{
    return packet->sequence == cookie_for(flow, now) ||
           packet->sequence == cookie_for(flow, now - COOKIE_PERIOD);
}

INLINE bool is_of_a_connection(struct xdp_md *frame, struct context *context, struct packet *packet,
                               u64 now)
{
    u64 flow = flow_hash(packet, false);
    if (packet->flags & RST && returns_cookie(packet, flow, now)) {
        note_proof(packet, now);
        return true;
    }
    if (!answers_syn_ack(packet, flow, now)) {
        u64 connection = untracked(context, find_connection(frame, context, packet));
        if (connection != OPENED_BY_COOKIE)
            return connection;
    }
    note_proof(packet, now);
    note_flow(context, packet, false);
    return true;
}

/* Whether the packet answers one that left by a filtered interface, or is an error about one. */
INLINE bool is_established(struct xdp_md *frame, struct context *context, struct packet *packet,
                           u64 now)
{
    if (is_icmp_error(packet))
        return quotes_own_packet(context, packet);
    return could_be_reply(packet) &&
           (recall_flow(context, packet, false) ||
            (packet->protocol == TCP && is_of_a_connection(frame, context, packet, now)));
}

enum syn_history { SYN_IS_NEW, SYN_IS_RETRY, SYN_IS_COPY, SYN_IS_DOUBTFUL };

/* A stack's retransmission has a new id, flow label or timestamp. A recorded flood's has not. */
INLINE u64 variant_of(struct context *context, struct packet *packet)
{
    u8 *network = bytes_at(context, packet->network_offset);
    u8 *transport = bytes_at(context, packet->offset);
    if (is_past_end(context, network, 8) || is_past_end(context, transport, 20))
        return 0;
    return mix(*(u64 *)network, *(u16 *)(transport + 16)) >> 48;
}

/* Stacks retransmit after whole seconds, a little early or late. */
INLINE bool is_retry_gap(u64 ticks)
{
    u64 shifted = ticks + TICKS_A_SECOND / 10;
    return shifted >= TICKS_A_SECOND && ticks <= (LONGEST_RETRY_SECONDS + 1) * TICKS_A_SECOND &&
           shifted % TICKS_A_SECOND <= TICKS_A_SECOND * 4 / 10;
}

INLINE enum syn_history recall_syn(struct context *context, struct packet *packet, u64 flow,
                                   u64 now)
{
    u64 hash = mix(flow, packet->sequence), tick = now / (SECOND / TICKS_A_SECOND) & TICK_MASK;
    u64 entry = (hash & ~UNTAGGED_MASK) | 1ULL << 63 | variant_of(context, packet) << 12 | tick;
    u32 index = hash % FIRST_SYN_BUCKETS;
    struct first_syns *bucket = first_syns.lookup(&index);
    if (!bucket)
        return SYN_IS_DOUBTFUL;
    u64 oldest = 0; /* an age, and below it the way */
#pragma unroll
    for (u64 way = 0; way < FIRST_SYN_WAYS; way++) {
        u64 old = bucket->ways[way], age = (tick - old) & TICK_MASK;
        if ((old ^ entry) <= UNTAGGED_MASK) {
            bucket->ways[way] = entry;
            if (!is_retry_gap(age))
                return SYN_IS_NEW;
            return (old ^ entry) > TICK_MASK ? SYN_IS_RETRY : SYN_IS_COPY;
        }
        u64 is_empty = 1 - (old >> 63);
        u64 rank = (age | is_empty << 12) << 8 | way;
        u64 is_older = (s64)(oldest - rank) >> 63;
        opaque(is_older);
        oldest = untracked(context, oldest ^ ((oldest ^ rank) & is_older));
    }
    if (oldest >> 8 < TICKS_A_SECOND * 3 / 2)
        return SYN_IS_DOUBTFUL;
    bucket->ways[oldest % FIRST_SYN_WAYS] = entry;
    return SYN_IS_NEW;
}

INLINE bool draw_on(struct budget *budget, u64 ration, u64 now)
{
    if (now - budget->start >= SECOND / WINDOWS_A_SECOND)
        *budget = (struct budget){now, 0};
    return budget->used < ration && ++budget->used;
}

/* For a SYN that would otherwise meet `refusal`. */
INLINE u64 examine_syn(struct context *context, struct packet *packet, struct meter *meter, u64 now,
                       u64 refusal)
{
    enum syn_history history = recall_syn(context, packet, flow_hash(packet, false), now);
    if (history == SYN_IS_NEW ||
        (history == SYN_IS_COPY && !draw_on(&meter->copies, RATION_A_WINDOW, now)))
        return refusal;
    /* Some firewalls swallow an answer, so a few pass on the retransmission alone. */
    bool passes = history == SYN_IS_RETRY && draw_on(&meter->retries, RATION_A_WINDOW, now);
    return passes ? PASS_RETRY : REPLY_CHALLENGE;
}
