/* Every layout that the packet filter shares with user space. Written in the same plain C as
 * monitor.h, since Python reads it too. */

#define MAX_PACKET_RULES 16384
#define MAX_LISTED (1 << 20)
#define MAX_BANS 500000
#define MAX_JAILS 64
#define MAX_TABLE_WORDS (1 << 25)
#define MAX_VLAN_TAGS 8
#define MAX_EXTENSION_HEADERS 8

/* What became of a packet, and why. The names are public: they are the reasons in lower case. */
enum outcome {
    PASS_POLICY,
    PASS_ALLOW_LIST,
    PASS_RULE,
    PASS_REPLY,
    PASS_RELATED,
    PASS_FRAGMENT,
    PASS_DHCP,
    PASS_NEIGHBOUR_DISCOVERY,
    PASS_ARP,
    PASS_NOT_IP,
    PASS_MALFORMED,
    PASS_RETRY,
    PASS_FLOOD,
    PASS_SIGNATURE,
    DROP_POLICY,
    DROP_BLOCK_LIST,
    DROP_BAN,
    DROP_RULE,
    DROP_RATE_LIMIT,
    DROP_MALFORMED,
    DROP_GRAY_LIST,
    DROP_FLOOD,
    DROP_SIGNATURE,
    REPLY_CHALLENGE,
    OUTCOMES
};

/* The fields of a packet that a rule can name. */
enum field {
    FIELD_SOURCE,
    FIELD_DESTINATION,
    FIELD_PROTOCOL,
    FIELD_SOURCE_PORT,
    FIELD_DESTINATION_PORT,
    FIELD_FLAGS,
    FIELD_PATH, /* a route and a flow's state, with tables for each incoming interface */
    FIELDS,
    /* Only a signature can name these. It has no path, so that field's place is free. */
    FIELD_FLOW = FIELD_PATH,
    FIELD_HOP_LIMIT = FIELDS,
    FIELD_SIZE,
    CHAIN_FIELDS
};

/* See common/parameters.c. */
enum parameter {
    HAS_ETHERNET,
    IS_REPLAY,
    POLICY_DROPS,
    RULES_DROP,
    LISTS_DROP,
    TABLE_MASK,
    CACHE_FACTOR, /* random and odd */
    /* The root of a trie for IPv4, then one for IPv6, then for a list its buckets. */
    ALLOW_ROOT,
    BLOCK_ROOT = ALLOW_ROOT + 3,
    FILES_ROOT = BLOCK_ROOT + 3,
    SOURCE_ROOT = FILES_ROOT + 3,
    DESTINATION_ROOT = SOURCE_ROOT + 2,
    RULE_WORDS = DESTINATION_ROOT + 2,
    RULE_ACTIONS,
    RULES_NAME_ROUTES,
    RULES_NAME_STATES,
    JAIL_TABLE,
    JAIL_COUNT,
    HAS_FLEET,
    FLOOD_TABLE,
    FLOOD_DROPS,
    ANSWERS_SYNS,
    SPREAD_TABLE,
    SPREAD_COUNT,
    SPREAD_BY,
    HAS_SIGNATURES,
    SIGNATURES_DROP,
    SIGNATURES_DROP_SYNS,
    SIGNATURES_NAME_FLOWS,
    SELECTOR_ROOT,
    /* As FIELD_TABLES, but with the selector's bits in place of each vector. */
    SELECTOR_TABLES = SELECTOR_ROOT + 2,
    /* For each field, 0 if no rule names it. Otherwise, for an address, the vector of those outside
     * the trie; for the rest, an array of vectors by value. */
    FIELD_TABLES = SELECTOR_TABLES + FIELDS,
    PARAMETERS = FIELD_TABLES + CHAIN_FIELDS
};

/* Each address set and the rules are compiled into one table of words, which never changes.
 *
 * A trie's slot holds an offset in its low half. A branch has a width: that many bits of the
 * address, from `shift` up, choose among the slots at the offset. A leaf has a count of sorted
 * spans there instead. An IPv4 span is one word, first << 32 | last; an IPv6 span is four. In a
 * rule's trie each span is followed by the offset of its vector. A root also has the trie's depth.
 */
enum slot { SLOT_COUNT = 32, SLOT_SHIFT = 40, SLOT_WIDTH = 48, SLOT_DEPTH = 56 };
#define LEAF_SPANS 4

/* A list keeps single IPv4 addresses in hashed buckets, as far as they fit; 0 is a free place. The
 * parameter has the number of buckets in its high half, and their offset in its low half. */
#define BUCKETS_AFTER_ROOT 2
#define BUCKET_ADDRESSES 4
#define BUCKET_FACTOR 0x9e3779b1

/* A vector has a bit for each rule that accepts some value of a field. Before those bits comes a
 * summary, with a bit for each of their words that is not zero. */
#define NO_PORT 65536
#define NO_FLAGS 256
/* No packet has both TCP flags and an ICMP type, so they share a field. */
#define ICMP_TYPES 257
#define ICMPV6_TYPES (ICMP_TYPES + 256)

/* A packet's path is its route times FLOW_STATES, plus its state. Each outgoing interface that a
 * rule names is a route of its own. */
enum route { ROUTE_UNKNOWN, ROUTE_LOCAL, ROUTE_FORWARDED, FIRST_NAMED_ROUTE };
enum flow_state { FLOW_UNKNOWN, FLOW_NEW, FLOW_ESTABLISHED, FLOW_UNTRACKED, FLOW_STATES };
#define MAX_OUT_INTERFACES 256
/* The parts of the path that a rule names. An unknown part accepts every rule. */
enum path_part { NAMES_ROUTE = 1, NAMES_STATE = 2 };

enum action { ACTION_PASS, ACTION_DROP, ACTION_LIMIT };
/* Each rule's words at RULE_ACTIONS. The times are in nanoseconds. */
enum rule_word { RULE_ACTION, RULE_INTERVAL, RULE_TOLERANCE, RULE_PATH_PARTS, RULE_SIZE };

struct rule_count {
    u64 matched;
    u64 dropped;
};

/* Entries that are added at run time. An entry's kind is the sum of the flags that apply. */
enum listed_kind { KIND_IPV6 = 1, KIND_PREFIXES = 2, KIND_BLOCK = 4 };

struct listed_key {
    u32 bits; /* of the kind and the address together */
    u32 kind;
    u8 address[16];
};

struct listed {
    u64 until; /* on the monotonic clock; 0 is forever */
    u32 bits;
    u32 outcome;
};

/* The jails' table has a word for each, with its id and above that its IPv6 prefix length, at the
 * top six bits of DE_BRUIJN times the jail's bit. Then come the jails' bits by protocol, and by
 * port. */
#define DE_BRUIJN 0x03f79d71b4cb0a89
#define JAIL_PROTOCOLS 64
#define JAIL_PORTS (JAIL_PROTOCOLS + 256)

struct ban_key {
    u32 bits; /* of the jail and the address together */
    u32 jail;
    u8 address[16]; /* IPv4 is mapped */
};

/* All that every packet reads and that can change, in one line of the CPU's cache. */
struct filter_state {
    u64 zero;
    u64 kinds;      /* a bit for each that is in use */
    u64 captured;   /* a bit for each outcome that a capture wants */
    u64 cache_salt; /* changes when an entry or a ban ends early */
    u64 cache_doublings;
    /* In replay only. */
    u64 clock;
    u64 route;
    u32 outcome;
    u32 rule; /* from 1 */
};

/* Flows and fragments are remembered by a keyed hash. A full bucket loses its least recent. */
#define FLOW_BUCKETS 65536
#define FRAGMENT_BUCKETS 4096
#define BUCKET_WAYS 4

struct sighting {
    u64 hash;
    u64 time;
};

struct bucket {
    struct sighting ways[BUCKET_WAYS];
};

struct hash_key {
    u64 words[3];
};

enum filter_counter { LOST_FLOWS = OUTCOMES, LOST_FRAGMENTS, LOST_OFFENDERS, FILTER_COUNTERS };
