/* Handing what passes to other CPUs, for a device with one queue. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/memory.c"
#include "firewall/packet.c"
#include "floods/floods.h"
#include "floods/maps.c"

INLINE u64 spreading_key(struct packet *packet)
{
    u32 first = 0;
    u64 by = parameter(SPREAD_BY);
    if (by == SPREAD_ROUND_ROBIN) {
        u64 *turn = spread_turns.lookup(&first);
        return turn ? ++*turn : 0;
    }
    /* A datagram's fragments stay together, though only the first has ports. */
    u64 ports = packet->part == WHOLE ? packet->source_port << 20 | packet->destination_port : 0;
    u64 detail =
        (by >= SPREAD_4_TUPLE ? ports : 0) | (by == SPREAD_5_TUPLE ? packet->protocol << 56 : 0);
    return hash_of(&packet->source, &packet->destination, detail) >> 32;
}

INLINE int spread(struct context *context, struct packet *packet)
{
    u64 place = parameter(SPREAD_TABLE) + (u32)spreading_key(packet) % (u32)parameter(SPREAD_COUNT);
    return spread_cpus.redirect_map(word_at(context, place), XDP_PASS);
}
