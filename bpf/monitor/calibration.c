/* Recording how much a profile still had to learn, late in its training. ebph/profiles/severity.py
 * makes a threshold of it. */

#include "common/compiler.c"
#include "monitor/monitor.h"
#include "monitor/states.c"

#define STEP_CALLS (FRAME / 8)

INLINE u64 sum_of_bytes(u64 bytes)
{
    u64 halves = (bytes & 0x00ff00ff00ff00ff) + (bytes >> 8 & 0x00ff00ff00ff00ff);
    return halves * 0x0001000100010001 >> 48;
}

/* The frame is kept to within STEP_CALLS, which spares the calls after a new pair the slow path. */
INLINE void note_new_pairs(struct episode *episode, u64 pairs)
{
    u64 step = episode->calls / STEP_CALLS, passed = step - episode->step;
    u64 recent = passed < 8 ? episode->recent << 8 * passed : 0;
    episode->recent = (u8)recent + pairs > 0xff ? recent | 0xff : recent + pairs;
    episode->step = step;
    u64 score = sum_of_bytes(episode->recent);
    if (score > episode->peak)
        episode->peak = score;
}

INLINE void count_episode(struct profile *profile, u64 peak)
{
    u64 number = fetch_and_increment(&profile->episodes);
    if (peak < LEAST_SURPRISE)
        return;
    u64 slot = fetch_and_increment(&profile->surprise_count);
    opaque(slot);
    profile->surprises[slot % SURPRISES] = number << SURPRISE_EPISODE | peak;
}

INLINE void end_episode(struct episode *episode, struct profile *profile)
{
    if (episode->calls && !is_detecting(profile->state))
        count_episode(profile, episode->peak);
    *episode = (struct episode){};
}
