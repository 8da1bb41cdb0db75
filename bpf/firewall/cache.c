/*
 * The sources that run-time entries and bans have lately dropped. A look-up here is one read of
 * memory, where one in the kernel's maps is a call and several.
 *
 * An entry is one word: a tag from a keyed hash, a detail, and when it ends. Nothing is ever
 * removed. When a ban ends early, user space changes an epoch, which is part of every hash.
 */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/maps.c"
#include "firewall/memory.c"
#include "firewall/packet.c"

#define CACHE_WAYS 4
#define LEAST_CACHE_BUCKETS (1 << 12)
#define MOST_CACHE_BUCKETS (1 << 18)
#define TICK_SHIFT 30 /* a tick is about a second */
#define END_BITS 20
#define DETAIL_BITS 7
#define LAST_TICK ((1 << END_BITS) - 1)
#define LONGEST_STAY 4096

struct cache_bucket {
    u64 ways[CACHE_WAYS];
};

struct cache_size {
    u64 doublings;
    u64 evictions;
};

/* Made anew for each rule set. */
BPF_F_TABLE("array", u32, struct cache_bucket, cache, MOST_CACHE_BUCKETS, BPF_F_MMAPABLE);
BPF_ARRAY(cache_size, struct cache_size, 1);

/* The ticks start over every 13 days, and so do the hashes. */
INLINE u64 cache_hash(struct packet *packet, u64 epoch, u64 scope, u64 now)
{
    u32 first = 0;
    struct hash_key *key = hash_key.lookup(&first);
    if (!key)
        return 0;
    u64 start = key->words[0] ^ epoch << 16 ^ now >> (TICK_SHIFT + END_BITS) << 1 ^ packet->is_ipv6;
    u64 hash = stir(key, stir(key, key->words[2], start), scope);
    return stir(key, stir(key, hash, packet->source.high), packet->source.low);
}

INLINE struct cache_bucket *find_cache_bucket(u64 hash, struct cache_size *size)
{
    u32 index = hash & ((LEAST_CACHE_BUCKETS << size->doublings) - 1) & (MOST_CACHE_BUCKETS - 1);
    return cache.lookup(&index);
}

/* Returns the detail, which is never 0, or 0. */
INLINE u64 find_cached(u64 hash, u64 now)
{
    u32 first = 0;
    struct cache_size *size = cache_size.lookup(&first);
    struct cache_bucket *bucket = size ? find_cache_bucket(hash, size) : NULL;
    if (!bucket)
        return 0;
    u64 found = 0;
#pragma unroll
    for (int way = CACHE_WAYS - 1; way >= 0; way--) {
        u64 entry = fresh(bucket->ways[way]);
        u64 same = (s64)(((entry ^ hash) >> (END_BITS + DETAIL_BITS)) - 1) >> 63;
        opaque(same); /* or it would be a branch, which the CPU mispredicts */
        found ^= (found ^ entry) & same;
    }
    bool is_in_force = (found & LAST_TICK) > (now >> TICK_SHIFT & LAST_TICK);
    return is_in_force ? found >> END_BITS & ((1 << DETAIL_BITS) - 1) : 0;
}

/* The part in use starts small, so that a few sources take few pages, and doubles when crowded. */
INLINE void add_to_cache(u64 hash, u64 detail, u64 now, u64 until)
{
    u32 first = 0;
    struct cache_size *size = cache_size.lookup(&first);
    struct cache_bucket *bucket = size ? find_cache_bucket(hash, size) : NULL;
    u64 tick = now >> TICK_SHIFT & LAST_TICK, stay = (until >> TICK_SHIFT) - (now >> TICK_SHIFT);
    if (!bucket || !stay)
        return;
    u64 end = tick + (stay < LONGEST_STAY ? stay : LONGEST_STAY);
    u64 buckets = LEAST_CACHE_BUCKETS << size->doublings;
    if ((bucket->ways[CACHE_WAYS - 1] & LAST_TICK) > tick && buckets < MOST_CACHE_BUCKETS &&
        ++size->evictions > buckets / 16)
        *size = (struct cache_size){size->doublings + 1, 0};
#pragma unroll
    for (int way = CACHE_WAYS - 1; way; way--)
        fresh(bucket->ways[way]) = bucket->ways[way - 1];
    u64 tag = hash >> (END_BITS + DETAIL_BITS);
    fresh(bucket->ways[0]) =
        (tag << DETAIL_BITS | detail) << END_BITS | (end < LAST_TICK ? end : LAST_TICK);
}
