/* What the chain shares with the process that holds packets for the inline workers.
 *
 * A held packet has HOLD_MARK in its mark, and below that its ticket: whether it needs a verdict,
 * the slot of its flow, and its number in that slot. */

#define HOLD_MARK 0xeb
#define TICKET_BITS 24
#define NEEDS_VERDICT (1 << 23)
#define SERIAL_BITS 13
/* A worker also gets the whole number, above the ticket and its answer. */
#define WHOLE_SERIAL_AT 26
#define FLOW_SLOTS 1024
#define MOST_HELD 4096

struct flow_slot {
    u64 sent;     /* the number of its latest packet */
    u64 released; /* likewise, cut to SERIAL_BITS */
    u64 last_sent_at;
};

/* Times are in nanoseconds, on the monotonic clock. */
struct queue_state {
    u64 timeout;
    u64 fails_closed;
    u64 alive_until;
    u64 sent;
    u64 released;
    u64 unanswered;
    struct flow_slot slots[FLOW_SLOTS];
};
