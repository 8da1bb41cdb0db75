/* Which anomalies are one piece of behaviour, however many events come to report them. */

#include "common/compiler.c"
#include "monitor/monitor.h"

#define BURST_QUIET (SECOND / 5)
#define LONGEST_BURST (5 * SECOND)

/* A familiar call that is odd only for what is still in its window, however long it waited. */
INLINE bool is_tail(struct thread *thread, u32 missing)
{
    u32 calls_between = thread->frame.position - thread->frame.burst.position - 1;
    return calls_between < WINDOW && missing != thread->window.filled &&
           !(missing & ((1 << calls_between) - 1));
}

INLINE void join_burst(struct thread *thread, u32 missing, u64 now)
{
    struct burst *burst = &thread->frame.burst;
    if (now >= burst->quiet_at || now >= burst->ends_at) {
        if (burst->began && is_tail(thread, missing))
            return;
        burst->began = now;
        burst->ends_at = now + LONGEST_BURST;
    }
    burst->quiet_at = now + BURST_QUIET;
    burst->position = thread->frame.position;
}

/* Our own delay is no pause of the program's. */
INLINE void prolong_burst(struct burst *burst, u64 delay)
{
    burst->quiet_at += delay;
    burst->ends_at += delay;
}
