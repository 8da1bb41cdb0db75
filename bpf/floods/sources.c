/* Limits for each source: the gray list, and the block that follows a second offence. */

#include "common/compiler.c"
#include "firewall/bans.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/maps.c"
#include "firewall/memory.c"
#include "firewall/packet.c"
#include "firewall/replies.c"
#include "floods/challenge.c"
#include "floods/floods.h"
#include "floods/handshakes.c"
#include "floods/maps.c"

#define WINDOW_TIME (SECOND / WINDOWS_A_SECOND)

enum { UDP_PEER_SALT = 1ULL << 61 | 1ULL << 39 };

INLINE u64 flood_word(struct context *context, u64 word)
{
    return word_at(context, parameter(FLOOD_TABLE) + word);
}

INLINE void map_address(struct flood_address *mapped, struct packet *packet,
                        struct address *address)
{
    mapped->high = address->high;
    mapped->low = address->low | (packet->is_ipv6 - 1 & MAPPED_IPV4);
}

/* A distant IPv6 sender has a whole /64 to choose from. A neighbour shares ours. */
INLINE bool counts_by_prefix(struct packet *packet)
{
    return packet->is_ipv6 && packet->source.high != packet->destination.high &&
           !is_from_link_local(packet);
}

/* A slot goes to whoever sends most: the packets of others wear its count down. */
INLINE struct source_count *count_source(u64 hash, u64 now)
{
    u32 index = hash % SOURCE_SLOTS;
    struct source_count *slot = source_counts.lookup(&index);
    if (!slot)
        return NULL;
    bool is_current = now - slot->start < WINDOW_TIME && slot->packets;
    if (is_current && slot->hash != hash) {
        slot->packets--;
        return NULL;
    }
    if (!is_current)
        *slot = (struct source_count){hash, now, 0};
    slot->packets++;
    return slot;
}

/* On the way out. UDP has no handshake, so whoever the host sends it to counts as a peer. */
INLINE void note_udp_peer(struct context *context, struct packet *packet)
{
    note_sighting(context, hash_of(&packet->source, &packet->destination, UDP_PEER_SALT));
}

INLINE bool is_udp_peer(struct packet *packet, u64 now)
{
    u64 hash = hash_of(&packet->destination, &packet->source, UDP_PEER_SALT);
    u32 index = hash % FLOW_BUCKETS;
    struct bucket *bucket = flows.lookup(&index);
    return bucket && was_seen(bucket, hash, now, FLOW_LIFE);
}

/* Anyone can forge these, so they are only ever limited. */
INLINE bool is_spared(struct packet *packet, u64 now)
{
    struct flood_address source;
    struct spared_key key = {128};
    map_address(&source, packet, &packet->source);
    put32(key.address, source.high >> 32);
    put32(key.address + 4, source.high);
    put32(key.address + 8, source.low >> 32);
    put32(key.address + 12, source.low);
    return spared.lookup(&key) || is_proven(packet, now) || is_udp_peer(packet, now);
}

INLINE void list_source(struct context *context, struct flood_address *key,
                        struct offender *earlier, struct offender *offender)
{
    u64 time = offender->priority == PRIORITY_HIGH ? HIGH_TIME : LOW_TIME;
    if (earlier && offender->since < earlier->until + OFFENCE_MEMORY) {
        offender->victim = EVERY_VICTIM;
        time = BLOCK_TIME;
    }
    offender->until = offender->since + flood_word(context, time);
    if (offenders.update(key, offender))
        count(LOST_OFFENDERS);
}

/* Returns why the packet is refused, or 0, and with a refusal its priority in the bits above. */
INLINE u64 check_source(struct context *context, struct packet *packet, u64 victim, u64 vector,
                        u64 now)
{
    struct flood_address key;
    map_address(&key, packet, &packet->source);
    u64 length = untracked(context, counts_by_prefix(packet) ? 64 : 128);
    key.low &= -(length >> 7);
    struct offender *listed = offenders.lookup(&key);
    if (listed && now < listed->until &&
        (listed->victim == victim || listed->victim == EVERY_VICTIM) && !is_proven(packet, now))
        return (listed->victim == victim ? DROP_GRAY_LIST : DROP_BAN) | listed->priority << 8;

    struct address source = {key.high, key.low};
    struct source_count *counted = count_source(hash_of(&source, &source, victim), now);
    if (!counted || counted->packets <= flood_word(context, SOURCE_LIMIT))
        return 0;
    u64 priority =
        untracked(context, now - counted->start < WINDOW_TIME / 2 ? PRIORITY_HIGH : PRIORITY_LOW);
    if (is_spared(packet, now)) {
        /* A proxy opens many connections, and fragments may overtake the first of their datagram.
         */
        bool is_ordinary = vector == VECTOR_SYN || vector == VECTOR_FRAGMENT;
        if (is_ordinary && counted->packets <= flood_word(context, vector))
            return 0;
        return DROP_RATE_LIMIT | priority << 8;
    }
    struct offender offender = {now, 0, victim, priority, length};
    list_source(context, &key, listed, &offender);
    return (offender.victim == victim ? DROP_GRAY_LIST : DROP_BAN) | priority << 8;
}
