/* The bans of jails and of the fleet. A packet is looked up only among those for its port. */

#include "common/compiler.c"
#include "firewall/cache.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/fleet.h"
#include "firewall/maps.c"
#include "firewall/packet.c"

#define JAIL_BITS 32
#define MAPPED_IPV4 0xffff00000000
/* Who has banned a source: a jail's place in the table, from 1, or the fleet. */
#define BY_THE_FLEET (MAX_JAILS + 1)

/* As the jails' maps, with a scope in place of the jail. They are made in their real size once
 * there is a fleet, and filled anew by each daemon. */
BPF_F_TABLE("hash", struct ban_key, u64, fleet_bans, 1, BPF_F_NO_PREALLOC);
BPF_LPM_TRIE(wide_fleet_bans, struct ban_key, u64, 1);
BPF_ARRAY(fleet_scopes, u32, 1);

/* The high `bits` of a word, of which there may be fewer than none or more than all. */
INLINE u64 high_bits(u64 word, s64 bits)
{
    return bits <= 0 ? 0 : bits >= 64 ? word : word >> (64 - bits) << (64 - bits);
}

/* Returns the end of the jail's ban on the source, which may be past, or 0. */
INLINE u64 end_of_ban(struct packet *packet, u64 jail, bool is_fleet, u64 now)
{
    struct ban_key key __attribute__((aligned(8)));
    u64 *address = (u64 *)key.address;
    u64 high = packet->source.high, low = packet->source.low | (packet->is_ipv6 ? 0 : MAPPED_IPV4);
    s64 length = packet->is_ipv6 ? jail >> 32 : 128;
    key.bits = JAIL_BITS + length;
    key.jail = jail;
    address[0] = __builtin_bswap64(high_bits(high, length));
    address[1] = __builtin_bswap64(high_bits(low, length - 64));
    u64 *until = is_fleet ? fleet_bans.lookup(&key) : bans.lookup(&key);
    if (until && now < *until)
        return *until;
    key.bits = JAIL_BITS + 128;
    address[0] = __builtin_bswap64(high);
    address[1] = __builtin_bswap64(low);
    until = is_fleet ? wide_fleet_bans.lookup(&key) : wide_bans.lookup(&key);
    return until ? *until : 0;
}

INLINE u64 jails_for(struct context *context, struct packet *packet)
{
    u64 table = parameter(JAIL_TABLE);
    if (!parameter(JAIL_COUNT))
        return 0;
    return word_at(context, table + JAIL_PROTOCOLS + packet->protocol) &
           word_at(context, table + JAIL_PORTS + packet->destination_port);
}

INLINE u64 scopes_at(u32 index)
{
    u32 *scopes = fleet_scopes.lookup(&index);
    return scopes ? *scopes : 0;
}

INLINE u64 scopes_for(struct packet *packet)
{
    if (!parameter(HAS_FLEET))
        return 0;
    return scopes_at(packet->protocol) & scopes_at(FLEET_PORTS + packet->destination_port);
}

/* Returns who has banned the source, or 0, and sets when that ends. */
INLINE u64 find_ban(struct context *context, struct packet *packet, u64 jails, u64 scopes,
                    u64 *until)
{
    u64 now = coarse_time(context);
#pragma nounroll
    for (u64 turn = 0; turn < parameter(JAIL_COUNT) && jails; turn++, jails &= jails - 1) {
        u64 place = (jails & -jails) * DE_BRUIJN >> 58;
        *until = end_of_ban(packet, word_at(context, parameter(JAIL_TABLE) + place), false, now);
        if (now < *until)
            return place + 1;
    }
#pragma nounroll
    for (u64 scope = 0; scope < FLEET_SCOPES && scopes; scope++, scopes >>= 1) {
        *until =
            scopes & 1 ? end_of_ban(packet, (u64)FLEET_IPV6_PREFIX << 32 | scope, true, now) : 0;
        if (now < *until)
            return BY_THE_FLEET;
    }
    return 0;
}

INLINE bool is_banned(struct context *context, struct packet *packet)
{
    u64 jails = jails_for(context, packet), scopes = scopes_for(packet);
    if (!(jails | scopes))
        return false;
    struct cache_key key = cache_key_of(context, packet, mix(mix(1, jails), scopes));
    u64 banner = find_cached(context, key), until = 0;
    if (!banner) {
        banner = untracked(context, find_ban(context, packet, jails, scopes, &until));
        if (!banner)
            return false;
        add_to_cache(context, key, banner, until);
    }
    if (banner != BY_THE_FLEET) {
        u32 id = word_at(context, parameter(JAIL_TABLE) + banner - 1);
        u64 *drops = ban_drops.lookup(&id);
        if (drops)
            ++*drops;
    }
    return true;
}
