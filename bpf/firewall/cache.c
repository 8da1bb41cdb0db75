/*
 * The sources that run-time entries and bans have lately dropped. A look-up here is one read of
 * memory, where one in the kernel's maps is a call and several.
 *
 * An entry is one word: a tag from a keyed hash, a detail, and when it ends. Nothing is ever
 * removed. When a ban ends early, user space changes a salt, which is part of every hash.
 */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/packet.c"

#define CACHE_WAYS 4
#define LEAST_CACHE_BUCKETS (1 << 10)
#define MOST_CACHE_BUCKETS (1 << 18)
#define END_BITS 20
#define DETAIL_BITS 7
#define LAST_TICK ((1 << END_BITS) - 1)
/* In ticks. It bounds the harm when a jump of the date ends a ban with no new salt. */
#define LONGEST_STAY 256
/* Jiffies need no call. Taken to be as long as on any server's kernel, they never make a stay too
 * long. */
#define JIFFIES_A_TICK 128
#define LONGEST_TICK (JIFFIES_A_TICK * SECOND / 100)

struct cache_bucket {
    u64 ways[CACHE_WAYS];
};

struct evictions {
    u64 tick;
    u64 count;
};

/* Made anew for each rule set. */
BPF_F_TABLE("array", u32, struct cache_bucket, cache, MOST_CACHE_BUCKETS, BPF_F_MMAPABLE);
BPF_ARRAY(evictions, struct evictions, 1);

struct cache_key {
    u64 hash;
    u64 tick;
};

INLINE u64 scramble(u64 hash, u64 word)
{
    hash = (hash ^ word) * parameter(CACHE_FACTOR);
    return hash ^ hash >> 32;
}

/* When the ticks start over, so do the hashes. `scope` tells apart what one source may be in. */
INLINE struct cache_key cache_key_of(struct context *context, struct packet *packet, u64 scope)
{
    u64 ticks = parameter(IS_REPLAY) ? context->state->clock / LONGEST_TICK
                                     : bpf_jiffies64() / JIFFIES_A_TICK;
    u64 hash = fresh(context->state->cache_salt) ^ scope ^ ticks >> END_BITS << 32;
    if (packet->is_ipv6)
        hash = scramble(scramble(hash, packet->source.high), 0);
    return (struct cache_key){scramble(scramble(hash, packet->source.low), 0), ticks & LAST_TICK};
}

INLINE u64 buckets_in_use(struct context *context)
{
    return LEAST_CACHE_BUCKETS << context->state->cache_doublings;
}

INLINE struct cache_bucket *find_cache_bucket(struct context *context, struct cache_key key)
{
    u32 index = key.hash & (buckets_in_use(context) - 1) & (MOST_CACHE_BUCKETS - 1);
    return cache.lookup(&index);
}

/* Returns the detail, which is never 0, or 0. */
INLINE u64 find_cached(struct context *context, struct cache_key key)
{
    struct cache_bucket *bucket = find_cache_bucket(context, key);
    if (!bucket)
        return 0;
    u64 found = 0;
#pragma unroll
    for (int way = CACHE_WAYS - 1; way >= 0; way--) {
        u64 entry = fresh(bucket->ways[way]);
        u64 same = (s64)(((entry ^ key.hash) >> (END_BITS + DETAIL_BITS)) - 1) >> 63;
        opaque(same); /* or it would be a branch, which the CPU mispredicts */
        found ^= (found ^ entry) & same;
    }
    return (found & LAST_TICK) > key.tick ? found >> END_BITS & ((1 << DETAIL_BITS) - 1) : 0;
}

/* The part in use starts small, so that a few sources take few pages. It doubles when crowded. */
INLINE void note_eviction(struct context *context, u64 tick)
{
    u32 first = 0;
    struct evictions *recent = evictions.lookup(&first);
    u64 doublings = fresh(context->state->cache_doublings),
        buckets = LEAST_CACHE_BUCKETS << doublings;
    if (!recent || buckets >= MOST_CACHE_BUCKETS)
        return;
    if (recent->tick != tick)
        *recent = (struct evictions){tick, 0};
    if (++recent->count > buckets / 32) {
        recent->count = 0;
        context->state->cache_doublings = doublings + 1;
    }
}

/* `until` is on the monotonic clock. */
INLINE void add_to_cache(struct context *context, struct cache_key key, u64 detail, u64 until)
{
    struct cache_bucket *bucket = find_cache_bucket(context, key);
    u64 now = coarse_time(context), stay = (until - now) / LONGEST_TICK;
    if (!bucket || until <= now || !stay)
        return;
    if ((bucket->ways[CACHE_WAYS - 1] & LAST_TICK) > key.tick)
        note_eviction(context, key.tick);
#pragma unroll
    for (int way = CACHE_WAYS - 1; way; way--)
        fresh(bucket->ways[way]) = bucket->ways[way - 1];
    u64 tag = key.hash >> (END_BITS + DETAIL_BITS);
    u64 end = key.tick + (stay < LONGEST_STAY ? stay : LONGEST_STAY);
    fresh(bucket->ways[0]) =
        (tag << DETAIL_BITS | detail) << END_BITS | (end < LAST_TICK ? end : LAST_TICK);
}
