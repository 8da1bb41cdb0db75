/* Which victim a packet counts for. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/memory.c"
#include "firewall/packet.c"
#include "floods/floods.h"
#include "floods/maps.c"
#include "floods/sources.c"

#define BUSY_IN_A_WINDOW 16

enum { DESTINATION_SALT = 1ULL << 60 };

/* Filled anew by each daemon. */
BPF_QUEUE(free_places, u32, VICTIMS);
BPF_ARRAY(lost_victims, u64, 1);

/* Returns the place, perhaps with FORWARDED. A forwarded destination shares one until it is busy,
 * which is well before it could bring its group to the limit. */
INLINE u64 victim_of(struct context *context, struct packet *packet, u64 vector, u64 now)
{
    struct flood_address destination;
    map_address(&destination, packet, &packet->destination);
    u32 *known = victims.lookup(&destination);
    if (known)
        return *known;
    u32 place, shared = mix(mix(0, destination.high), destination.low) % SHARED_VICTIMS | FORWARDED;
    u64 hash = hash_of(&packet->destination, &packet->destination, DESTINATION_SALT);
    u64 half = flood_word(context, vector) / 2 + 1;
    struct source_count *counted = count_source(hash, now);
    if (!counted || counted->packets != (half < BUSY_IN_A_WINDOW ? half : BUSY_IN_A_WINDOW))
        return shared;
    if (free_places.pop(&place)) {
        lost_victims.atomic_increment(0);
        return shared;
    }
    if (!victims.insert(&destination, &place))
        return place;
    free_places.push(&place, 0); /* Another CPU was first. */
    return shared;
}
