/* The bans of jails and of the fleet. A packet is looked up only among those for its port. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/fleet.h"
#include "firewall/maps.c"
#include "firewall/packet.c"

#define JAIL_BITS 32
#define MAPPED_IPV4 0xffff00000000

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

INLINE bool is_running(struct context *context, u64 *until)
{
    return until && coarse_time(context) < *until;
}

INLINE bool jail_bans(struct context *context, struct packet *packet, u64 jail, bool is_fleet)
{
    struct ban_key key __attribute__((aligned(8)));
    u64 *address = (u64 *)key.address;
    u64 high = packet->source.high, low = packet->source.low | (packet->is_ipv6 ? 0 : MAPPED_IPV4);
    s64 length = packet->is_ipv6 ? jail >> 32 : 128;
    key.bits = JAIL_BITS + length;
    key.jail = jail;
    address[0] = __builtin_bswap64(high_bits(high, length));
    address[1] = __builtin_bswap64(high_bits(low, length - 64));
    if (is_running(context, is_fleet ? fleet_bans.lookup(&key) : bans.lookup(&key)))
        return true;
    key.bits = JAIL_BITS + 128;
    address[0] = __builtin_bswap64(high);
    address[1] = __builtin_bswap64(low);
    return is_running(context, is_fleet ? wide_fleet_bans.lookup(&key) : wide_bans.lookup(&key));
}

INLINE bool is_jailed(struct context *context, struct packet *packet)
{
    u64 table = parameter(JAIL_TABLE);
    u64 jails = word_at(context, table + JAIL_PROTOCOLS + packet->protocol) &
                word_at(context, table + JAIL_PORTS + packet->destination_port);
#pragma nounroll
    for (u64 turn = 0; turn < parameter(JAIL_COUNT) && jails; turn++) {
        u64 jail = word_at(context, table + ((jails & -jails) * DE_BRUIJN >> 58));
        jails &= jails - 1;
        if (jail_bans(context, packet, jail, false)) {
            u32 id = jail;
            u64 *drops = ban_drops.lookup(&id);
            if (drops)
                ++*drops;
            return true;
        }
    }
    return false;
}

INLINE u64 scopes_at(u32 index)
{
    u32 *scopes = fleet_scopes.lookup(&index);
    return scopes ? *scopes : 0;
}

INLINE bool is_banned_by_fleet(struct context *context, struct packet *packet)
{
    u64 scopes = scopes_at(packet->protocol) & scopes_at(FLEET_PORTS + packet->destination_port);
#pragma nounroll
    for (u64 scope = 0; scope < FLEET_SCOPES && scopes; scope++, scopes >>= 1)
        if (scopes & 1 && jail_bans(context, packet, (u64)FLEET_IPV6_PREFIX << 32 | scope, true))
            return true;
    return false;
}
