/* Keeping one program or user from using up what all share. */

#include "monitor/shares.h"
#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"

/* A program may send 6 MB of each kind at once, and then 200 KB a second. */
#define TIME_A_BYTE 5000
#define SENT_AT_ONCE (30 * SECOND)
#define PROGRAMS_A_USER 4 /* past so many programs' worth, each of the user's gets less */
#define WHEN_TIGHT 8
/*
 * Not every BCC has ringbuf_query, but each turns ringbuf_reserve into a call of this name. After
 * this, ringbuf_reserve(0) returns the bytes that wait in the ring.
 */
#define RESERVE_AS_QUERY                                                                           \
    __attribute__((unused)) void *(*bpf_ringbuf_reserve)(void *, u64, u64) =                       \
        (void *)BPF_FUNC_ringbuf_query

BPF_TABLE("lru_hash", struct sender, struct ring_share, ring_shares, MAX_SENDERS);
BPF_F_TABLE("hash", u32, struct holdings, holdings, MAX_SENDERS, BPF_F_NO_PREALLOC);
/* A user can add tiles to anyone's profile, by running its program. */
BPF_F_TABLE("hash", struct tile_key, u32, tile_payers, MAX_EXTRA_TILES, BPF_F_NO_PREALLOC);

/* In a user namespace, one person has many uids. They are all charged to whoever made it. */
INLINE u32 paying_user(u64 task)
{
    u64 credentials = read64(task + AT_TASK_OWN_CREDENTIALS);
    u64 inner = read64(credentials + AT_CREDENTIALS_NAMESPACE);
    u64 outer = read64(inner + AT_USER_NAMESPACE_PARENT);
    if (!outer)
        return read32(credentials + AT_CREDENTIALS_UID);
    bool is_nested = read64(outer + AT_USER_NAMESPACE_PARENT);
    return read32((is_nested ? outer : inner) + AT_USER_NAMESPACE_OWNER);
}

/*
 * Two token buckets, each kept as the time at which it will be full again. `quarters` is how much
 * of the ring is waiting. Past half, only a sender that has been quiet gets in.
 */
INLINE bool take_share(u64 *own, u64 *users, u64 cost, u64 at_once, u64 quarters, bool is_grave)
{
    u64 now = bpf_ktime_get_ns(), due = *own > now ? *own : now;
    u64 user_due = *users > now ? *users : now;
    if (quarters >= 2 && due > now + at_once / WHEN_TIGHT) {
        /* Or it would fill the ring by and by, while the daemon is away. */
        if (due < now + 2 * at_once / WHEN_TIGHT)
            *own = now + 2 * at_once / WHEN_TIGHT;
        return false;
    }
    if (due > now + at_once || (quarters >= 3 && !is_grave))
        return false;
    bool is_tight = user_due > now + at_once;
    *own = due + (is_tight ? WHEN_TIGHT * cost : cost);
    if (user_due < now + 2 * at_once)
        *users = user_due + cost / PROGRAMS_A_USER;
    return true;
}

INLINE u64 quarters_of_events(void)
{
    RESERVE_AS_QUERY;
    void *waiting = events.ringbuf_reserve(0);
    return (u64)waiting / (EVENT_RING_BYTES / 4);
}

INLINE struct ring_share *ring_share_of(u32 profile, u32 user)
{
    struct sender sender = {profile, user};
    struct ring_share *unused = get_zeroes(), *share = ring_shares.lookup(&sender);
    if (share || !unused)
        return share;
    ring_shares.insert(&sender, unused);
    return ring_shares.lookup(&sender);
}

/* Charges the current user's use of this program for so many bytes, unless it is over its share. */
INLINE bool has_ring_room(u32 profile, u64 kind, u64 bytes)
{
    u32 user = paying_user(current_task());
    struct ring_share *own = ring_share_of(profile, user), *users = ring_share_of(0, user);
    opaque(kind);
    if (!own || !users || kind >= RECORD_KINDS)
        return true;
    u64 quarters = quarters_of_events();
    return take_share(&own->due[kind], &users->due[kind], bytes * TIME_A_BYTE, SENT_AT_ONCE,
                      quarters, kind >= GRAVE_RECORD);
}

INLINE void count_lost_event(u32 profile)
{
    struct sender sender = {profile, paying_user(current_task())};
    struct ring_share *own = ring_shares.lookup(&sender);
    if (own)
        __sync_fetch_and_add(&own->lost, 1);
    count(COUNT_LOST_EVENTS, 1);
}

/* As has_ring_room(), and counts a refusal. */
INLINE bool may_send(u32 profile, u64 kind, u64 bytes)
{
    if (has_ring_room(profile, kind, bytes))
        return true;
    count_lost_event(profile);
    return false;
}

/* Counts an entry, unless the table has `room` entries already, or the user has `share`. */
INLINE bool take_entry(u32 user, int table, u64 share, u64 room)
{
    u32 everyone = EVERY_USER;
    struct holdings *none = get_zeroes();
    if (none && !holdings.lookup(&user))
        holdings.insert(&user, none);
    struct holdings *own = holdings.lookup(&user), *all = holdings.lookup(&everyone);
    if (!own || !all)
        return true;
    if (all->entries[table] >= room || (user && own->entries[table] >= share))
        return false;
    __sync_fetch_and_add(&own->entries[table], 1);
    __sync_fetch_and_add(&all->entries[table], 1);
    return true;
}
