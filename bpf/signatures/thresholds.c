/* A signature's `threshold` or `detection_filter`. ebph/signatures/thresholds.py does the same for
 * the workers. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/memory.c"
#include "signatures/context.c"
#include "signatures/signatures.h"

enum { IGNORED, QUIET, LOUD };

struct tracked {
    u64 hash;
    u64 until;
    u64 matches;
};

struct tracked_bucket {
    struct tracked ways[BUCKET_WAYS];
};

/* Made anew for each chain. */
BPF_ARRAY(tracked, struct tracked_bucket, TRACKED_BUCKETS);

INLINE u64 tracking_hash(struct ebph_packet *packet, u64 signature, u64 track)
{
    u64 *words = (u64 *)packet, ports = (u64)packet->proto << 32 | *(u32 *)&packet->sport;
    u64 by_source = -(track & TRACK_SOURCE), by_destination = -(track / TRACK_DESTINATION & 1);
    struct address source = {words[0] & by_source, words[1] & by_source};
    struct address destination = {words[2] & by_destination, words[3] & by_destination};
    return hash_of(&source, &destination, signature << 40 | (ports & -(track / TRACK_PORTS)));
}

/* Returns how many matches its period has had, with this one. A full bucket loses the one with the
 * fewest, so that forged sources cannot push a real offender out. */
INLINE u64 count_in_period(u64 hash, u64 now, u64 period)
{
    u32 index = hash % TRACKED_BUCKETS;
    struct tracked_bucket *bucket = tracked.lookup(&index);
    if (!bucket)
        return 1;
    struct tracked *least = bucket->ways;
    u64 fewest = -1;
#pragma unroll
    for (int way = 0; way < BUCKET_WAYS; way++) {
        struct tracked *each = &bucket->ways[way];
        u64 matches = now < each->until ? each->matches : 0;
        if (matches && each->hash == hash)
            return fetch_and_increment(&each->matches) + 1;
        if (matches < fewest)
            fewest = matches, least = each;
    }
    if (fewest)
        tally(TALLY_LOST_THRESHOLDS, 1);
    *least = (struct tracked){hash, now + period, 1};
    return 1;
}

/* The item is the signature. A quiet match has its action, but gives no alert. */
int apply_threshold(u64 argument)
{
    struct chain chain;
    if (!open_chain(&chain, argument))
        return IGNORED;
    u64 words = parameter(SIGNATURE_WORDS) + chain.item * SIGNATURE_SIZE;
    u64 type = chain_word(&chain, words + THRESHOLD_TYPE);
    if (type == TYPE_NONE)
        return LOUD;
    u64 track = chain_word(&chain, words + THRESHOLD_TRACK);
    u64 matches =
        count_in_period(tracking_hash(&chain.work->packet, chain.item, track),
                        coarse_time(&chain.context), chain_word(&chain, words + THRESHOLD_PERIOD));
    u64 count = chain_word(&chain, words + THRESHOLD_COUNT);
    if (type == TYPE_LIMIT)
        return matches <= count ? LOUD : QUIET;
    if (type == TYPE_THRESHOLD)
        return matches % count ? IGNORED : LOUD;
    if (type == TYPE_BOTH)
        return matches < count ? IGNORED : matches == count ? LOUD : QUIET;
    return matches > count ? LOUD : IGNORED;
}
