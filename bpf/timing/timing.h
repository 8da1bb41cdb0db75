/* The layouts that bpfbench shares with user space. */

#include "common/call_ids.h"

#define MAX_TIMED_THREADS 131072
#define MAX_ROOT_PROCESSES 65536

enum interest {
    INTEREST_NONE,
    INTEREST_COUNTED,
    INTEREST_STARTER,  /* not counted, but what it starts is */
    INTEREST_FROM_EXEC /* started, but not yet the command */
};

struct call_total {
    u64 count;
    u64 returned; /* exit never does */
    u64 nanoseconds;
};

/* Kept after the totals of the calls. */
#define UNCOUNTED_CALLS CALL_IDS
