/* Remembering the flows that this host sends on, and the first fragments that passed. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/maps.c"
#include "firewall/packet.c"

#define TCP_FLOW_LIFE (24 * 3600 * SECOND)
#define FLOW_LIFE (180 * SECOND)
#define FRAGMENT_LIFE (30 * SECOND)

/* Two rounds, or a sender could undo a change to one word with a change to the next. */
INLINE u64 stir(struct hash_key *key, u64 hash, u64 word)
{
    hash = (hash ^ word) * key->words[1];
    hash = (hash ^ hash >> 32) * key->words[2];
    return hash ^ hash >> 29;
}

INLINE u64 hash_of(struct address *local, struct address *remote, u64 detail)
{
    u32 first = 0;
    struct hash_key *key = hash_key.lookup(&first);
    if (!key)
        return 0;
    u64 hash = stir(key, stir(key, key->words[0], local->high), local->low);
    return stir(key, stir(key, stir(key, hash, remote->high), remote->low), detail);
}

INLINE bool recall(struct bucket *bucket, u64 hash, u64 now, u64 life)
{
#pragma unroll
    for (int way = 0; way < BUCKET_WAYS; way++) {
        struct sighting *sighting = &bucket->ways[way];
        if (sighting->hash == hash && sighting->time + life > now) {
            if (sighting->time + SECOND < now) /* spares other CPUs' caches */
                sighting->time = now;
            return true;
        }
    }
    return false;
}

/* Takes one of the first `ways`. Returns when the sighting that had to make room was last seen, or
 * 0. */
INLINE u64 note_among(struct bucket *bucket, int ways, u64 hash, u64 now)
{
    if (recall(bucket, hash, now, TCP_FLOW_LIFE))
        return 0;
    struct sighting *oldest = bucket->ways;
#pragma unroll
    for (int way = 1; way < ways; way++)
        if (bucket->ways[way].time < oldest->time)
            oldest = &bucket->ways[way];
    u64 last_seen = oldest->time;
    *oldest = (struct sighting){hash, now};
    return last_seen;
}

INLINE u64 note(struct bucket *bucket, u64 hash, u64 now)
{
    return note_among(bucket, BUCKET_WAYS, hash, now);
}

INLINE u64 flow_hash(struct packet *packet, bool outgoing)
{
    u64 local_port = outgoing ? packet->source_port : packet->destination_port;
    u64 remote_port = outgoing ? packet->destination_port : packet->source_port;
    u64 detail = packet->protocol << 56 | packet->echo_id << 40 | local_port << 20 | remote_port;
    return outgoing ? hash_of(&packet->source, &packet->destination, detail)
                    : hash_of(&packet->destination, &packet->source, detail);
}

INLINE void note_sighting(struct context *context, u64 hash)
{
    u64 now = coarse_time(context);
    u32 index = hash % FLOW_BUCKETS;
    struct bucket *bucket = flows.lookup(&index);
    u64 displaced = bucket ? note(bucket, hash, now) : 0;
    if (displaced && displaced + FLOW_LIFE > now)
        count(LOST_FLOWS);
}

INLINE void note_flow(struct context *context, struct packet *packet, bool outgoing)
{
    note_sighting(context, flow_hash(packet, outgoing));
}

INLINE bool recall_flow(struct context *context, struct packet *packet, bool outgoing)
{
    u64 hash = flow_hash(packet, outgoing);
    u64 life = packet->protocol == TCP ? TCP_FLOW_LIFE : FLOW_LIFE;
    u32 index = hash % FLOW_BUCKETS;
    struct bucket *bucket = flows.lookup(&index);
    return bucket && recall(bucket, hash, coarse_time(context), life);
}

INLINE void note_first_fragment(struct context *context, struct packet *packet, u64 kind)
{
    u64 hash = hash_of(&packet->destination, &packet->source, packet->fragment_id | kind);
    u64 now = coarse_time(context);
    u32 index = hash % FRAGMENT_BUCKETS;
    struct bucket *bucket = fragments.lookup(&index);
    u64 displaced = bucket ? note(bucket, hash, now) : 0;
    /* The rest of a datagram follows within moments, if it comes at all. */
    if (displaced && displaced + SECOND / 10 > now)
        count(LOST_FRAGMENTS);
}

INLINE bool recall_first_fragment(struct context *context, struct packet *packet, u64 kind)
{
    u64 hash = hash_of(&packet->destination, &packet->source, packet->fragment_id | kind);
    u32 index = hash % FRAGMENT_BUCKETS;
    struct bucket *bucket = fragments.lookup(&index);
    return bucket && recall(bucket, hash, coarse_time(context), FRAGMENT_LIFE);
}
