/* The allow and block lists: compiled sets, and entries that were added at run time. */

#include "common/compiler.c"
#include "firewall/cache.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/maps.c"
#include "firewall/packet.c"
#include "firewall/tries.c"

#define BLOCK_KINDS (0xf << KIND_BLOCK)
#define KIND_BITS 32

INLINE bool buckets_hold(struct context *context, u64 buckets, u32 address)
{
    if (!buckets || !address)
        return false;
    u64 bucket = (u32)(address * BUCKET_FACTOR) * (buckets >> 32) >> 32;
    u64 at = (u32)buckets + bucket * (BUCKET_ADDRESSES / 2);
    u64 first = word_at(context, at), second = word_at(context, at + 1);
    /* Whether any half is the address, without a branch for each that the CPU would mispredict. */
    u64 ones = 0x100000001;
    first ^= address * ones;
    second ^= address * ones;
    return (((first - ones) & ~first) | ((second - ones) & ~second)) & ones << 31;
}

INLINE bool set_holds_source(struct context *context, enum parameter roots, struct packet *packet)
{
    if (!packet->is_ipv6 &&
        buckets_hold(context, parameter(roots + BUCKETS_AFTER_ROOT), packet->source.low))
        return true;
    return find_span(context, roots, &packet->source, packet->is_ipv6, 0);
}

INLINE bool is_in_force(struct context *context, struct listed *entry)
{
    return !entry->until || coarse_time(context) < entry->until;
}

/* `list` is KIND_BLOCK or 0. */
INLINE u32 kind_of(struct packet *packet, u32 list)
{
    return list | (packet->is_ipv6 ? KIND_IPV6 : 0);
}

INLINE bool may_be_listed(struct context *context, struct packet *packet, u32 list)
{
    return context->state->kinds >> kind_of(packet, list) & (1 | 1 << KIND_PREFIXES);
}

INLINE struct listed *find_listed(struct context *context, struct packet *packet, u32 list)
{
    u32 kind = kind_of(packet, list);
    u64 in_use = context->state->kinds >> kind;
    struct listed_key key __attribute__((aligned(8)));
    u64 *address = (u64 *)key.address;
    key.bits = KIND_BITS + (packet->is_ipv6 ? 128 : 32);
    key.kind = kind;
    address[0] =
        __builtin_bswap64(packet->is_ipv6 ? packet->source.high : packet->source.low << 32);
    address[1] = packet->is_ipv6 ? __builtin_bswap64(packet->source.low) : 0;
    struct listed *entry = in_use & 1 ? hosts.lookup(&key) : NULL;
    if (entry && is_in_force(context, entry))
        return entry;
    if (!(in_use & 1 << KIND_PREFIXES))
        return NULL;

    /* A prefix that has expired must not hide a shorter one that has not. */
    key.kind |= KIND_PREFIXES;
#pragma nounroll
    for (int lengths = packet->is_ipv6 ? 128 : 32; lengths; lengths--) {
        entry = prefixes.lookup(&key);
        if (!entry || is_in_force(context, entry))
            return entry;
        key.bits = entry->bits - 1;
    }
    return NULL;
}

INLINE bool is_allowed(struct context *context, struct packet *packet)
{
    return set_holds_source(context, ALLOW_ROOT, packet) ||
           (may_be_listed(context, packet, 0) && find_listed(context, packet, 0));
}

/* Returns the outcome of the run-time entry that blocks the source, or 0. */
INLINE u64 find_block(struct context *context, struct packet *packet)
{
    if (!may_be_listed(context, packet, KIND_BLOCK))
        return 0;
    struct cache_key key = cache_key_of(context, packet, 0);
    u64 outcome = find_cached(context, key);
    if (outcome)
        return outcome;
    struct listed *entry = find_listed(context, packet, KIND_BLOCK);
    if (!entry)
        return 0;
    add_to_cache(context, key, entry->outcome, entry->until ?: -1);
    return entry->outcome;
}

INLINE bool anything_is_blocked(struct context *context)
{
    return parameter(LISTS_DROP) || parameter(JAIL_COUNT) || parameter(HAS_FLEET) ||
           context->state->kinds & BLOCK_KINDS;
}
