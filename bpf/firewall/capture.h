/* What the filter shares with `ebph-admin capture`. */

#define MAX_SNAP_LENGTH 16384
#define CAPTURE_BURST 250000000 /* nanoseconds' worth of the rate that may come at once */

struct capture_request {
    u64 interval;  /* in nanoseconds, for each outcome on each CPU */
    u32 interface; /* 0 for all */
    u32 snap_length;
};

/* For each outcome and CPU. */
struct capture_count {
    u64 due;
    u64 skipped;
    u64 lost;
};

/* The start of the frame follows it. */
struct captured_frame {
    u64 time;
    u32 length;
    u32 interface;
    u32 outcome;
    u32 detail; /* a rule's number or a sid, or 0 */
};
