/*
 * Every layout that footprints share with user space. ebph/footprints/keys.py computes the same
 * keys as lookup.c does.
 */

#include "common/call_ids.h"
#include "common/linking.h"
#include "monitor/members.h"
#include "monitor/monitor.h"

#define MAX_ENTRIES 512 /* for each service */
#define MAX_MARKERS 4096
#define MAX_DEPTH 64
#define HASHED_NAME_BYTES 64
#define NAMES_BYTES 1024
#define GIVEN_BYTES 512
#define MOST_CLIENTS 32
#define LONGEST_SUFFIX 7
#define RECENT_SLOTS 65536
#define WRITTEN_SLOTS 2048
#define ACCESS_RING_BYTES (4 << 20)
/* Records for each service, in each of its budgets. */
#define RECORDS_AT_ONCE 512
#define RECORDS_A_SECOND 100

#define NO_SERVICE 1 /* what an origin leads to if it is not watched */
#define ANY_SUFFIX 1
#define ANY_PORT 0x10000

/* The FOUND_ ones are no accesses. They ask the daemon which service an origin is. */
enum access_action {
    ACTION_EXEC,
    ACTION_READ,
    ACTION_WRITE,
    ACTION_CONNECT,
    ACTION_LISTEN,
    ACTION_PRIVILEGE,
    ACTIONS,
    FOUND_UNIT = ACTIONS,
    FOUND_CONTAINER,
    FOUND_LISTENER,
    FOUND_MOVED
};

enum reach { REACH_EXACT, REACH_FOLDER, REACH_TREE, REACH_ADDRESS, REACH_PUBLIC, REACHES };

/* An exact entry covers an access only if it has all of the access's traits. */
enum access_flag {
    TRAIT_SERVING = 1,
    TRAIT_REFUSED = 2,
    TRAIT_OWN_FILE = 4,
    TRAIT_SOCKET_INPUT = 8,
    TRAIT_CHOSEN = 0x10,      /* a file with MARKS_ACCOUNTS, by a path that is no constant */
    TRAIT_OWN_PROGRAM = 0x20, /* a process with clients reads its own executable */
    TRAITS = 0xff,
    BY_NAME = 0x100,      /* the path is as it was given, with its links */
    HAS_DOTS = 0x200,     /* and a ".." in it */
    IS_CUT = 0x400,       /* it lacks its top */
    IN_NO_FOLDER = 0x800, /* a memfd, a pipe and the like */
    IS_LINK_TARGET = 0x1000,
    IS_ARGUMENT = 0x2000, /* an interpreter's, so perhaps no script at all */
    IS_CONSTANT = 0x4000, /* the path was written in the program, and came from no client */
    IS_ENTRY = 0x8000,    /* this exec brought the process into the service */
    IS_ADOPTED = 0x10000,
    IS_UNRESOLVED = 0x20000, /* no entry covers it */
    IS_DELETION = 0x40000,
    IS_FOLDER = 0x80000,
    MAY_RESPOND = 0x100000,
    IS_REFUSABLE = 0x200000, /* the kernel too finds it high */
    IS_STOPPED = 0x400000,   /* and has refused it */
    IS_KILLED = 0x800000     /* by ending the process */
};

/* What a marker is the hash of. */
enum marker_kind {
    MARK_PATH,
    MARK_PAIR,
    MARK_NAME,
    MARK_LEAF,
    MARK_STEM,
    MARK_SUFFIX,
    MARK_PROGRAM
};

/* A marker's value. A marked file may be sensitive, and only an exact entry covers it. */
enum mark {
    MARKS_READ = 1 << ACTION_READ,
    MARKS_WRITE = 1 << ACTION_WRITE,
    MARKS_CODE = 0x100,
    MARKS_SHELL = 0x200,
    MARKS_INTERPRETER = 0x400,
    MARKS_ACCOUNTS = 0x800, /* libc reads it for any program */
    MARKS_CONTENT = 0x1000
};

enum privilege {
    PRIVILEGE_PTRACE,
    PRIVILEGE_MEMORY,
    PRIVILEGE_MODULE,
    PRIVILEGE_BPF,
    PRIVILEGE_MOUNT,
    PRIVILEGE_SETNS,
    PRIVILEGE_USER_NAMESPACE,
    PRIVILEGE_RAW_SOCKET,
    PRIVILEGE_ROOT,
    PRIVILEGE_SETUID_BIT,
    PRIVILEGE_FILE_HANDLE,
    PRIVILEGE_32_BIT,
    PRIVILEGE_URING
};

/* What a call means, for calls.c. */
enum call_kind {
    DOES_NOTHING,
    DOES_ACCEPT,
    DOES_OPEN,
    DOES_WRITE,
    DOES_MAKE_FOLDER,
    DOES_DELETE,
    DOES_RENAME,
    DOES_SYMLINK,
    DOES_CONNECT,
    DOES_BIND,
    DOES_SEND,
    DOES_SEND_MESSAGE,
    DOES_SOCKET,
    DOES_CHMOD,
    DOES_SETUID,
    DOES_UNSHARE,
    DOES_PTRACE,
    DOES_PRIVILEGE
};

/* Arguments are counted from 1, and 0 is none. */
enum flags_place { FLAGS_OF_CREAT = 7, FLAGS_OF_OPENAT2 };

struct call_meaning {
    u8 kind;
    u8 folder;
    u8 path;
    u8 second_folder;
    u8 second_path;
    u8 detail; /* the argument with flags, a mode or a length; a count of ids; or a privilege */
    u8 unused[2];
};

struct footprint_settings {
    u64 seed;  /* secret, so that nobody can make a name that hashes as another does */
    u64 epoch; /* a change empties `recent` */
    u64 own_unit;
    u64 saving;
    u64 has_fentry;
    u64 enforcers;   /* a bit for each enum enforcer that is attached */
    u64 lease_until; /* it outlasts the monitor's while the daemon is only busy */
    struct call_meaning calls[CALL_IDS];
};

struct service_counts {
    u64 accesses[ACTIONS];
    u64 accepts;
    u64 lost;
};

struct service {
    struct service_counts counts;
    u32 written[WRITTEN_SLOTS]; /* hashes of the paths that it has written lately */
};

enum budget_kind { BUDGET_FILES, BUDGET_MARKED_FILES, BUDGET_OTHER, BUDGET_ORIGINS, BUDGETS };
enum coverage { NOT_COVERED, COVERED, COVERED_THIS_TIME };
enum placement { PLACED_BEFORE, PLACED_OUTSIDE, PLACED_IN_SERVICE };
enum footprint_counter { COUNT_LOST_ACCESSES, COUNT_LOST_MEMBERS, FOOTPRINT_COUNTERS };

/* ---- Refusal ---- */

#define MAX_HINTS (1 << 18)
#define PATTERN_WORDS 128
#define ANY_NAME 1
#define PROBE_PROTOCOL 0x7062

enum enforcer { ENFORCES_ALL = 1, ENFORCES_INET = 2, ENFORCES_UNIX = 4 };

enum danger {
    DANGER_OWN_FILE = 1,
    DANGER_SOCKET_SHELL = 2,
    DANGER_PERSISTENCE = 4,
    DANGER_SECRET = 8,
    DANGER_PROGRAM = 0x10,
    DANGER_PORT = 0x20,
    DANGER_PRIVILEGE = 0x40,
    DANGER_CODE = 0x80,
    DANGER_FAR_READ = 0x100,
    DANGER_OWN_PROGRAM = 0x200
};

/* What is refused to one service. Each pair is for a process without clients, and for one with. */
struct guard {
    u32 dangers[2];
    u64 reload_times[2];
    u64 start_time;
    u64 starts_ended_at;
};

enum hint_kind {
    HINT_PLACE,
    HINT_SLOT,
    HINT_CODE,
    HINT_TWIN,
    HINT_NAME,
    HINT_USED,
    HINT_AMONG_CODE,
    HINT_PORT,
    HINT_METADATA
};

/* A hint's value has HINT_PRESENT, beside traits or these. */
enum hint_value {
    HINT_PRESENT = 0x100,
    NEAR_IN_FOLDER = 0x200,
    NEAR_IN_TREE = 0x400,
    NEAR_IN_TOP = 0x800,
    NEAR_WITHOUT_CLIENT = 0x1000,
    PORT_KNOWN = 0x2000,
    PORT_IN_PUBLIC = 0x4000,
    HINT_INTERPRETER = 0x8000
};

enum path_class {
    CLASS_PERSISTENCE,
    CLASS_SECRET,
    CLASS_OWN_SECRET,
    CLASS_ACCOUNTS,
    CLASS_SERVER_SETTINGS,
    CLASS_LISTED,
    CLASS_PUBLIC,
    CLASS_KNOWN_HOSTS,
    CLASS_SYSTEM_FILE,
    CLASS_SYSTEM_SOCKET,
    CLASS_SYSTEM_PROGRAM,
    CLASS_LIBRARY,
    CLASS_COMPILED_CODE,
    CLASS_WAY_BACK_IN,
    PATH_CLASSES
};

/* The rows before these are the bytes', each with the bits of the characters that it fits. */
enum pattern_rows { ROW_STARTS = 256, ROW_STARS, ROW_ENDS, PATTERN_ROWS = ROW_ENDS + PATH_CLASSES };

struct pattern_row {
    u64 words[PATTERN_WORDS];
};

/* ---- Records and functions ---- */

/* The record of an access that no entry covers. It is cut after the last of its names. */
struct access {
    struct context_event context;
    struct peer peer;
    struct member member;
    u64 digest; /* the daemon puts this in `recent` if it finds the access known after all */
    u32 action;
    u32 flags;
    u32 protocol;
    u32 port;
    u64 address[2]; /* in network order; IPv4 is mapped */
    u32 privilege;
    u32 size;
    u64 client_count;
    u64 clients[2 * MOST_CLIENTS]; /* the addresses of the process's TCP clients */
    u8 given[256];                 /* the start of the path that the call was given */
    u8 names[NAMES_BYTES];         /* from the file up, each followed by a NUL */
};

/* ebph/kernel/loader/linker.py joins these to each program. Those from CALLBACKS on are only given
 * to helpers. */
enum footprint_function {
    FN_EXAMINE_FILE = 0x7100,
    FN_EXAMINE_NAME,
    FN_EXAMINE_PATH,
    FN_EXAMINE_TARGET,
    FN_EXAMINE_SOCKET_ADDRESS,
    FN_WALK_UP,
    FN_SEND_ACCESS,
    FN_FIND_UNIT_OF_TASK,
    FN_FOUND_LISTENER,
    FN_EXAMINE_SOCKET_IN_USE,
    FN_IS_SPARED,
    FN_FIND_DANGER,
    FN_ADVANCE_PATTERNS,
    FN_CONSIDER_REFUSAL,
    FN_CLAIM_WORK,
    CALLBACKS,
    FN_STEP_UP = CALLBACKS,
    FN_STEP_BACK,
    FN_STEP_DOWN,
    FN_NEXT_FILE,
    FN_NEXT_CGROUP,
    FN_NEXT_WORD,
    FN_NOTE_MAPPING,
    FN_NEXT_PATH_BYTE,
    FN_NEXT_CLASS,
    FN_NEXT_PLACE
};
