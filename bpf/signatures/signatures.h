/* Every layout that the signature chain shares with the filter and with user space. */

#include "firewall/firewall.h"
#include "signatures/module.h"

#define MAX_SIGNATURES 65536
#define MAX_CONTENTS 64 /* in one signature */
#define MAX_MODULES 32
#define MAX_WORKERS 64
#define WANTED_WORDS 256 /* with a bit for each signature that the workers run */
#define CHAIN_WORDS 1024
#define CHAIN_GROUPS 16

/* The chain has a table of its own, with a rule's vectors for each entry: one direction of a
 * signature. Entries are in the order of their steps. */
enum step { STEP_PASS, STEP_DROP, STEP_ALERT, STEP_MODULE, STEP_WORKER, STEP_INLINE };
enum entry_word {
    ENTRY_STEP,
    ENTRY_SIGNATURE,
    ENTRY_CONTENTS,
    ENTRY_CONTENT_COUNT,
    ENTRY_LINKS,
    ENTRY_LINK_COUNT,
    ENTRY_SIZE
};
/* Stands for the size of a later fragment's payload. */
#define NO_SIZE 65536
/* The value of FIELD_FLOW is the sum of those that apply. */
enum flow_bit { TO_CLIENT = 1, ESTABLISHED = 2, FLOW_VALUES = 4 };

/* Contents that are placed relative to each other form sequences of links. The end of a link's
 * content must lie from LEAST to MOST bytes after that of the last one which is not negated. Both
 * are signed. */
enum link_word { LINK_CONTENT, LINK_IS_FIRST, LINK_LEAST, LINK_MOST, LINK_SIZE };

/* Each signature's words. The period is in nanoseconds. */
enum signature_word {
    SIGNATURE_SID,
    THRESHOLD_TYPE,
    THRESHOLD_TRACK,
    THRESHOLD_COUNT,
    THRESHOLD_PERIOD,
    SIGNATURE_SIZE
};
enum threshold_type { TYPE_NONE, TYPE_LIMIT, TYPE_THRESHOLD, TYPE_BOTH, TYPE_DETECTION_FILTER };
enum track_bit { TRACK_SOURCE = 1, TRACK_DESTINATION = 2, TRACK_PORTS = 4 };
#define TRACKED_BUCKETS 16384

enum chain_parameter {
    ENTRIES = PARAMETERS,
    NEEDS_PAYLOAD, /* this and the next two are vectors */
    HAS_CONTENT,
    NEEDS_NO_TRIGGER,
    AUTOMATON_MASK,
    KEYS_BY_STATE,
    KEYS,
    MARK_MASK,
    FIRST_MODULE_SIGNATURE,
    FIRST_WORKER_SIGNATURE,
    WANTED_WORDS_USED,
    WORKERS,
    SIGNATURE_WORDS,
    HAS_LINKS,
    HAS_THRESHOLDS,
    HOLDS_PACKETS,
    CHAIN_PARAMETERS
};

/* The automaton finds keys: a few bytes of each content, of which it sees the low five bits. That
 * folds case, and keeps a state to one row of 32 steps. A step is the next row's offset in bytes,
 * with flags in its low bits. */
#define KEY_BYTES 8
#define SYMBOLS 32
#define ROW_BYTES 128
enum step_flag { ENDS_KEY = 1, ENDS_TRIGGER = 2 };
/* A signature's rarest key is its trigger: until that is found, the signature costs nothing. The
 * triggers are pairs of a word's number and its bits. Keys are numbered from 1. */
enum key_word { KEY_SUFFIX, KEY_LENGTH, KEY_TRIGGERS, KEY_TRIGGER_COUNT, KEY_SIZE };

/* A place is that of the key's last byte. Pairs of a value and a mask follow these words. */
enum content_word {
    CONTENT_MARK, /* where its result is kept, after the keys' marks */
    CONTENT_KEY,
    CONTENT_KEY_LENGTH,
    CONTENT_KEY_VALUE,
    CONTENT_KEY_MASK,
    CONTENT_FIRST_PLACE,
    CONTENT_LAST_PLACE,
    CONTENT_BEFORE, /* bytes before the place */
    CONTENT_AFTER,
    CONTENT_IS_NEGATED,
    CONTENT_LEAST_REST, /* of the payload, after the content */
    CONTENT_MOST_REST,
    CONTENT_WORDS,
    CONTENT_SIZE
};

/* The scan runs a little past the payload's end. */
#define SCANNED (EBPH_PAYLOAD + 64)
#define NO_PLACE 0xffff

/* One for each CPU. */
struct work {
    /* A worker's copy runs from the words in use, which are the last, to the payload's end. A
     * struct copy_trailer follows there. */
    u64 wanted[WANTED_WORDS];
    struct ebph_packet packet;
    u8 overrun[64];

    /* The filter fills in these, and the packet's headers. */
    u64 values[CHAIN_FIELDS];
    u64 payload_offset;
    u64 outcome;
    u64 action;

    u64 vectors[CHAIN_FIELDS];
    u64 serial; /* of the packet, so that marks need no clearing */
    u64 done;
    u64 last_signature;
    u64 modules;
    u64 bits;
    u64 place;
    u64 triggered_words[CHAIN_GROUPS];
    u64 triggered[CHAIN_WORDS];                /* valid where triggered_words says so */
    u32 trail[SCANNED];                        /* the automaton's step at each place */
    u16 next_places[KEY_BYTES * EBPH_PAYLOAD]; /* of the same key, by its length */
};

#define LACKS_ETHERNET 0 /* among the packet's reserved bytes */

struct copy_trailer {
    u64 time;
    u64 ticket; /* 0 unless the packet waits */
};

struct match {
    u32 signature;
    u32 verdict;
    u8 headers[56];
};

enum tally {
    TALLY_SELECTED,
    TALLY_LONG_PACKETS,
    TALLY_BYTES_PAST_LIMIT,
    TALLY_COPIED,
    TALLY_LOST_COPIES,
    TALLY_LOST_ALERTS,
    TALLY_LOST_THRESHOLDS,
    TALLY_INLINE,
    TALLY_LOST_VERDICTS,
    TALLIES
};

/* BCC compiles no call between functions. These stand in for helpers' numbers, and
 * ebph/kernel/loader/linker.py turns them into calls, each to the function of that name in lower
 * case. */
enum linked {
    CALL_TRY_GROUP = 0x10000,
    CALL_TRY_WORD,
    CALL_TRY_ENTRY,
    CALL_RECORD_MATCH,
    CALL_RUN_MODULE,
    CALL_READ_PAYLOAD,
    CALL_SCAN_PAYLOAD,
    CALL_MARK_BLOCK,
    CALL_TRIGGER,
    CALL_FIND_CONTENT,
    CALL_SEARCH_PLACES,
    CALL_COMPARE_CONTENT,
    CALL_FOLLOW_LINK,
    CALL_FILTER_ENDS,
    CALL_APPLY_THRESHOLD,
    FIRST_MODULE_CALL
};
