/* The layouts of flood detection, in the same plain C as monitor.h. */

/* The names are public: they are the vectors in lower case. */
enum vector {
    VECTOR_SYN,
    VECTOR_SYN_ACK,
    VECTOR_ACK, /* and any other TCP segment that belongs to no connection */
    VECTOR_UDP,
    VECTOR_AMPLIFICATION,
    VECTOR_PING,
    VECTOR_ICMP,
    VECTOR_FRAGMENT,
    VECTOR_OTHER,
    VECTORS
};

/* Each of the host's addresses has a place, and so has a busy destination that it forwards to. The
 * others share the first few, by a hash. */
#define SHARED_VICTIMS 64
#define VICTIMS 256
#define FORWARDED VICTIMS /* beside a place */
#define METERS (VICTIMS * VECTORS)

#define WINDOWS_A_SECOND 10
#define HIGHEST_FLOOD_LIMIT 1000000000 /* a second; any more is `never` */
#define ATTACK_LINGER 3000000000
#define SAMPLES 8

enum priority { PRIORITY_NONE, PRIORITY_LOW, PRIORITY_HIGH };

/* The words at FLOOD_TABLE. Limits are in packets a window, and times in nanoseconds. */
enum flood_word { SOURCE_LIMIT = VECTORS, LOW_TIME, HIGH_TIME, BLOCK_TIME, FLOOD_WORDS };

enum spreading { SPREAD_ROUND_ROBIN, SPREAD_2_TUPLE, SPREAD_4_TUPLE, SPREAD_5_TUPLE };
#define MAX_SPREAD_CPUS 1024

/* In host order. IPv4 is mapped. */
struct flood_address {
    u64 high;
    u64 low;
};

struct sample {
    struct flood_address source;
    struct flood_address destination;
    u64 time;
    u32 source_port;
    u32 destination_port;
};

struct tally_window {
    u64 start;
    u64 admitted; /* by the per-source stage */
    u64 refused;
};

struct budget {
    u64 start;
    u64 used;
};

/* A meter measures one vector to one victim. CPUs add to it in batches. */
struct meter {
    struct tally_window brief;
    struct tally_window second;
    u64 dropping_until;
    u64 over_limit_until;
    u64 reported_until;
    u64 priority;
    u64 onset_rate;
    struct budget retries; /* SYNs that pass for being retransmitted */
    struct budget copies;  /* and mere copies that are challenged */
    u64 sampled;
    struct sample samples[SAMPLES];
};

/* For each CPU. */
struct meter_count {
    u64 packets;
    u64 bytes;
    u64 dropped;
    u32 admitted; /* these two are not yet in the meter */
    u32 refused;
};

/* What the daemon makes of a meter's baseline, in packets a second. 0 is unknown. */
struct expectation {
    u64 usual;
    u64 low;
    u64 high;
};
#define LEAST_STRICT_LIMIT 100

struct flood_state {
    u64 alarms; /* counts the meters that came to be reported */
    u64 strict_until[VICTIMS];
};

#define SOURCE_SLOTS 4096
#define MAX_OFFENDERS 65536
#define OFFENCE_MEMORY 600000000000
#define EVERY_VICTIM VICTIMS

struct source_count {
    u64 hash;
    u64 start;
    u64 packets;
};

struct offender {
    u64 since;
    u64 until;
    u32 victim; /* EVERY_VICTIM once it is blocked */
    u32 priority;
    u64 length; /* of its prefix, out of 128 */
};

struct spared_key {
    u32 bits;
    u8 address[16];
};

#define HANDSHAKE_BUCKETS 16384
#define FIRST_SYN_BUCKETS (1 << 18)
#define FIRST_SYN_WAYS 8

struct first_syns {
    u64 ways[FIRST_SYN_WAYS]; /* a tag, then 16 bits that tell a copy, then 12 of time */
};
