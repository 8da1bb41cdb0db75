/* The layouts that libebph/jails shares with Python, in the same plain C as the headers in bpf/. */

#define LONGEST_LINE 65536
#define MOST_JOINED_LINES 64
#define MOST_FAILURES 4096 /* from one call */
#define HOST_NAME_BYTES 104
#define LOCAL_ZONE 0x7fffffff
#define TRACKED_ADDRESSES (1 << 19)
#define TALLY_SLOTS 8

enum pattern_role {
    ROLE_DATE,
    ROLE_PREFIX,
    ROLE_FAILURE,
    ROLE_IGNORE,
    ROLE_REPEATED,
    ROLE_ENVELOPE,
    ROLE_STAMP,  /* the time of a JSON record */
    ROLE_FIELDS, /* a failure, by the values of JSON fields */
    ROLES
};

/* What is picked out of a JSON record. From SLOT_FIELDS on, those are the filter's own fields. */
enum json_slot {
    SLOT_OUTPUT, /* a whole line that a program wrote, which may be a record in its turn */
    SLOT_MESSAGE,
    SLOT_TIME,
    SLOT_PROGRAM,
    SLOT_PID,
    SLOT_HOST,
    SLOT_FIELDS
};
#define JSON_SLOTS (SLOT_FIELDS + 16)

/* Addresses are in network order, IPv4 as mapped, and a prefix's length is out of 128. */
struct host {
    u8 address[16];
    u8 length; /* 0 if it has only a name, or nothing */
    u8 name[HOST_NAME_BYTES];
};

struct failure {
    u64 time; /* milliseconds since 1970, or 0 if the line does not say */
    u64 line;
    u64 digest; /* of the address and the time above, and of the line below */
    u32 count;
    u32 text_at;
    u32 text_size;
    u16 pattern;
    struct host host;
};

struct scan_totals {
    u64 lines;
    u64 long_lines;
    u64 slow_lines;
    u64 undecodable_lines;
    u64 ignored_lines;
    u64 broken_records;
    u64 dated_lines;
    u64 undated_lines;
};

/*
 * What the time of a line is good for. The last two are for what a file held when it appeared or
 * was rewritten: so little that it may all be new, or more.
 */
enum age { AGE_LIVE, AGE_RESUMED, AGE_BACKLOG, AGE_FOUND_SHORT, AGE_FOUND_LONG };

struct count_totals {
    u64 failures;
    u64 ignored;
    u64 too_old;
    u64 unresolved;
    u64 mistimed;
    u64 evicted;
};

/* Followed by its lines, each with a newline. */
struct decision {
    u8 prefix[16];
    u8 length;
    u8 is_from_the_past;
    u16 lines_size;
    u32 failures;
    u64 time;
};

struct span {
    u8 first[16];
    u8 last[16];
};

enum span_use { SPANS_IGNORED, SPANS_SPARED };

struct report_batch {
    u8 channel[64];
    u64 addresses;
    u64 text_size;
    struct failure failures[MOST_FAILURES];
    u8 text[LONGEST_LINE];
};

struct hub_totals {
    u64 writers;
    u64 readers;
    u64 rings;
    u64 received;
    u64 missed;
    u64 missed_by_readers;
    u64 damaged;
    u64 refused;
};
