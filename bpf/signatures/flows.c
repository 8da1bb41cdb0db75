/* What a signature's `flow` asks of a packet: whether its flow is established, and who opened it.
 */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/memory.c"
#include "firewall/packet.c"
#include "floods/handshakes.c"
#include "signatures/signatures.h"

enum { OPENED_BY_PEER = 1ULL << 63 }; /* turns the hash of a flow that was opened from here */

/* Apart from `flows`, since strangers can add to it. Handed from one daemon to the next. */
BPF_ARRAY(openers, struct bucket, FLOW_BUCKETS);

INLINE struct bucket *openers_of(u64 flow)
{
    u32 index = flow % FLOW_BUCKETS;
    return openers.lookup(&index);
}

INLINE void note_outgoing_opener(struct context *context, struct packet *packet)
{
    bool is_tcp = packet->protocol == TCP;
    if (!expects_replies(packet) || (is_tcp && !(packet->flags & SYN)))
        return;
    u64 flow = flow_hash(packet, true), now = coarse_time(context);
    struct bucket *bucket = openers_of(flow);
    if (bucket && (is_tcp || !recall(bucket, flow ^ OPENED_BY_PEER, now, FLOW_LIFE)))
        note_among(bucket, BUCKET_WAYS - 1, flow, now);
}

/* A flow of unknown origin counts as the peer's, so that nobody escapes a rule for servers. */
INLINE bool goes_to_client(struct packet *packet, u64 now)
{
    bool is_tcp = packet->protocol == TCP;
    if (is_icmp_error(packet))
        return true;
    if (is_tcp && (packet->flags & (SYN | ACK)) == SYN)
        return false;
    u64 flow = flow_hash(packet, false);
    struct bucket *bucket = openers_of(flow);
    if (!bucket)
        return false;
    if (recall(bucket, flow, now, is_tcp ? TCP_FLOW_LIFE : FLOW_LIFE))
        return true;
    /* Strangers get one way of each bucket, so that a flood of theirs leaves the others alone. */
    if (!is_tcp && !recall(bucket, flow ^ OPENED_BY_PEER, now, FLOW_LIFE))
        bucket->ways[BUCKET_WAYS - 1] = (struct sighting){flow ^ OPENED_BY_PEER, now};
    return false;
}

INLINE u64 flow_value(struct xdp_md *frame, struct context *context, struct packet *packet)
{
    u64 now = coarse_time(context);
    u64 direction = untracked(context, goes_to_client(packet, now) ? TO_CLIENT : 0);
    if (packet->protocol == TCP && packet->flags & SYN)
        return direction;
    return direction |
           untracked(context, is_established(frame, context, packet, now) ? ESTABLISHED : 0);
}
