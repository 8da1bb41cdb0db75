/*
 * Every layout that the system-call monitor shares with user space.
 *
 * ebph/kernel/loader/headers.py builds its ctypes from this text, so keep to plain defines, enums
 * and structs. Pinned maps are taken over only by a build whose layouts are the same.
 */

#include "common/call_ids.h"

#define WINDOW 8
#define FRAME 128
#define SIGNAL_DEPTH 4

/* ---- Pairs ---- */

/*
 * A profile numbers its calls from 1 as it meets them, and keeps a matrix of cells by those
 * indexes, cut into tiles. A tile and the index table together just fit a 32 KB allocation.
 */
#define TILE_ROWS 104
#define TILE_COLUMNS 128
#define TILE_CELLS (TILE_ROWS * TILE_COLUMNS)
#define MAX_INDEX 2175       /* above CALL_IDS, since threads that race for an index waste some */
#define IGNORED_INDEX 0xffff /* in place of an index: the profile leaves this call out */

enum pair_set { SET_TRAIN, SET_TEST };

struct tile {
    u8 cells[2 * TILE_CELLS]; /* train, then test */
};

struct tile_key {
    u32 profile;
    u16 row;
    u16 column;
};

/* All that a known call reads of its profile. Nothing here is written on a known call. */
struct pairs {
    u64 epoch; /* a change sends the profile's threads through the slow path once */
    u64 indexes_used;
    u16 index[CALL_IDS];
    struct tile first;
};

/* ---- Profiles ---- */

#define MAX_PROFILES 16384
#define MAX_EXTRA_TILES 4096
#define MAX_NAMES 65536
#define PATH_BYTES 896
#define SCATTER_BUCKETS 16
#define RECENT_LESSONS 4
/* Each so many quiet calls allow one call with a new pair, and only so many can be saved up. */
#define CALLS_A_TRICKLE 100
#define LONGEST_TRICKLE 1024
#define QUIET_SHIFT 27

/* From STATE_PROBATION on, calls are judged against the test set. */
enum state { STATE_TRAINING, STATE_FROZEN, STATE_PROBATION, STATE_PROBATION_FROZEN, STATE_NORMAL };

struct scatter_bucket {
    u64 start;
    u64 count;
};

/*
 * An episode is a thread's stay in a profile, or EPISODE_CALLS of it. Its peak is the most new
 * pairs that it brought within one frame. A profile keeps its latest episodes with a peak worth
 * noting.
 */
#define EPISODE_CALLS 8192
#define LEAST_SURPRISE 21
#define SURPRISES 64
#define SURPRISE_EPISODE 16 /* a surprise is the episode's number shifted by this, and its peak */

struct episode {
    u64 recent; /* a byte for each eighth of the frame, newest lowest */
    u32 calls;
    u16 step;
    u16 peak;
};

struct profile {
    u64 state;
    u64 switching; /* held by whoever moves the profile between states */
    u64 train_count;
    u64 last_mod_count;
    u64 anomalies;
    u64 runs;
    u64 modifications; /* these two tell a thread whether its batch of calls still counts */
    u64 restarts;
    u64 normal_time; /* on the training clock */
    u64 last_run;
    u64 pardoned_at; /* frames last touched before this are void */
    u64 rules;       /* a bit for each `programs` rule that this executable satisfies */
    u16 classified;  /* the daemon has filled in the rules */
    u8 serves;       /* it has been seen with a client, or with a socket for clients */
    u8 is_proxy;     /* 0, or an enum tracing */
    u32 quiet_since; /* the training clock, shifted by QUIET_SHIFT */
    u32 was_normal;
    u32 upgraded; /* the probation follows a vouched upgrade */
    u32 newest_bucket;
    u32 trickled; /* calls with a new pair that did not restart last_mod_count */
    struct scatter_bucket scattered[SCATTER_BUCKETS];
    u64 episodes;
    u64 surprise_count;
    u64 surprises[SURPRISES];
    u64 learned_at;
    u16 learned_from[RECENT_LESSONS]; /* 1 + each of the latest calls with a new pair */
};

/* A file, told apart without its device number, which a reboot or a remount may change. */
struct stamp {
    u64 inode;
    u64 size;
    u64 mtime;
    u32 generation;
    u32 filesystem;
};

#define ROOT_HOST 0
#define ROOT_TRANSIENT 0x8000000000000000 /* this root is gone once its container stops */

enum name_flag {
    NAME_BY_FILE = 1,
    NAME_SCRIPT = 2,
    NAME_DELETED = 4,
    NAME_TRUNCATED = 8,
    NAME_APPLET = 16 /* the path's last name is no file, but an applet of the one before it */
};

/* A profile is found by root and path or, failing that, by stamp (NAME_BY_FILE). */
struct name {
    u64 root;
    u64 domain; /* non-zero in a unit with profiles of its own */
    u64 flags;
    struct stamp stamp;
    u8 path[PATH_BYTES];
};

struct alias {
    u32 profile;
    u32 user; /* whose share it counts against */
    u64 seen;
    struct stamp stamp; /* the file last run under this name */
};

/* ---- Threads ---- */

#define THREAD_SLOTS 8192
#define MAX_THREADS 131072

enum mode { MODE_RESPOND, MODE_REPORT, MODE_IGNORE };

/* What a program is to the login path. Any role but ROLE_NONE is exempt from response. */
enum role {
    ROLE_NONE,
    ROLE_SHELL,
    ROLE_SYSTEM,
    ROLE_SWITCH_USER,
    ROLE_LOGIN,
    ROLE_OWN,
    ROLE_DAEMON
};

/*
 * A thread's `request` says whom it works for, and passes to the threads and processes that it
 * starts. Its two low bits are one of these. Above them, an odd one has the time of its accept.
 */
enum request_kind { FOR_NOBODY, FOR_CLIENT, FOR_LOGIN, FOR_LOGIN_CLIENT };
#define REQUEST_TIME_SHIFT 8

struct window {
    u16 calls[WINDOW]; /* newest first */
    u32 filled;        /* a bit for each slot in use */
    u32 interrupted;   /* the newest call will be made again */
    u64 stack_pointer; /* of the code that a signal handler interrupted */
};

struct burst {
    u64 began; /* which also names it */
    u64 quiet_at;
    u64 ends_at;
    u64 position;
};

#define PEER_GENERATIONS 4

/* From PEER_TCP on there is an address, which the later kinds cast doubt on. */
enum peer_kind {
    PEER_NONE,
    PEER_SEVERAL,
    PEER_UNIX,
    PEER_TOO_MANY_FILES,
    PEER_TCP,
    PEER_DATAGRAMS,
    PEER_EVENT_LOOP,
    PEER_THREADS
};

struct peer {
    u64 address[2]; /* in network order; IPv4 is mapped */
    u16 port;
    union {
        u16 local_port;
        u16 unix_kind; /* PEER_UNIX: the kind that it would have as a TCP socket */
    };
    u32 kind;
    /* In jiffies from when it last sent data: until now, and until the thread's `turned_at`. */
    u32 silent;
    union {
        u32 overtaken;
        u32 unread; /* PEER_UNIX: more has come since what it has read */
    };
    u32 score;    /* its share of the frame's */
    u32 sequence; /* as in a struct socket_step. For a UNIX socket, address[0] is the step's link.
                   */
};

struct frame {
    u8 missing[FRAME];
    u64 touched;
    u64 held;   /* delay served in this burst */
    u32 source; /* the profile of the latest anomaly */
    u32 position;
    u32 lfc;
    u32 score;
    u32 uncounted; /* the newest anomalies, not yet counted toward the anomaly limit */
    u32 dense;
    struct burst burst;
    struct peer peer;
    u32 charged_at; /* these two are positions */
    u32 peer_counts_after;
    u32 peer_is_inherited;
    u32 was_refused; /* an exec, and so is every later one until a pardon */
};

/* The exec of a script's real interpreter, after env; or the program that the loader was given. */
enum awaited { AWAITS_NOTHING, AWAITS_INTERPRETER, AWAITS_PROGRAM };

struct thread {
    u64 owner;   /* the kernel's tid; 0 in a free slot */
    u32 watched; /* the profile, or 0 while calls are ignored */
    u32 epoch;
    u32 pending; /* calls not yet added to the profile's counts */
    u32 batch;   /* the slow path runs when pending reaches this */
    u8 set;
    u8 execs;    /* its exec_mark(), or 0 if that is not yet known */
    u16 tracing; /* an enum tracing */
    u16 call;    /* handed to the slow path */
    u8 sighting; /* an enum backup_mark */
    u8 gap;      /* an enum gap */
    struct window window;
    u32 profile;
    u32 pid; /* pid and tid as the daemon sees them */
    u32 tid;
    u32 generation;
    u32 modifications;
    u32 restarts;
    u16 mode;
    u16 was_disturbed;
    u32 role;
    u16 awaits;   /* an enum awaited */
    u16 refusing; /* footprints have refused the call that it is in */
    u32 serial;   /* counts calls on the slow path, to join records into a sequence */
    u32 reported;
    u32 skipped;
    u32 skipped_lfc; /* the highest among the skipped anomalies */
    u32 skipped_score;
    u32 skipped_pairs; /* some of them had pairs that no record holds */
    u32 just_reported; /* the score of this call, if it has a record */
    u32 request;
    u32 parent_request; /* at the fork */
    u32 forked_by;
    u32 has_accepted; /* itself, and not only before it was forked */
    u32 turned_at;    /* in jiffies: its last accept or signal, which may bring other work */
    u32 unread_call;
    u64 unread_path;
    u64 described_at;
    u32 signal_depth;
    u32 signal_top;
    u64 reporting_since;
    u64 grace_until;
    u64 unit_rules;
    u64 root;
    struct episode episode;
    struct frame frame;
    struct window suspended[SIGNAL_DEPTH];
};

/* ---- Settings and counters ---- */

#define MAX_RULES 64
#define MAX_UNITS 2048
#define NEVER 0x3fffffffffffffff

enum stage { STAGE_JUDGE, STAGE_LIBRARY, STAGE_ANOMALY, STAGE_PEER, STAGES };
enum scope { SCOPE_HOST, SCOPE_FOLLOW, SCOPE_CGROUP };

/* The last two are only in records, and have no bytes. */
enum subject {
    SUBJECT_PATH = 0,
    SUBJECT_MESSAGE = 0x40,
    SUBJECT_ADDRESS = 0x80,
    SUBJECT_FAILED_PEER = 0x100,
    SUBJECT_MADE_EXECUTABLE
};

struct settings {
    u64 scope;
    u64 scope_id;
    u64 monitoring;
    u64 saving;     /* for whoever cleans up after a crash */
    u64 generation; /* a change gives every thread a fresh window */
    u64 paused;     /* time spent switched off, which the training clock leaves out */
    u64 paused_at;
    u64 normal_wait;
    u64 upgrade_wait;
    u64 min_stable_calls;
    u64 anomaly_limit;
    u64 tolerize_limit;
    u64 log_new_sequences;
    u64 log_command_lines;
    u64 delay_unit;
    u64 max_delay;
    u64 max_hold;
    u64 deny_exec_lfc;
    u64 dry_run;
    u64 lease_until; /* no response after this, unless the daemon renews it */
    u32 probing_refusal;
    u32 trace_clients;
    u64 any_exe_rules; /* bit masks over the `programs` rules */
    u64 any_unit_rules;
    u64 report_rules;
    u64 ignore_rules;
    u64 has_units;
    u8 weighty[256];       /* a bit for each call whose missing pairs count twice */
    u8 subjects[CALL_IDS]; /* an enum subject, and a bit for each argument of that kind */
};

/* The daemon's place in the system, recorded by the kernel. */
struct host {
    u64 daemon;
    u64 root;
    u64 user_namespace;
    u64 pid_namespace;
    u64 pid_level;
    u64 commands_done;
};

struct unit_name {
    u8 text[256];
};

struct unit {
    u64 rules;
    u64 domain;
};

enum counter {
    COUNT_CALLS,
    COUNT_LOST_EVENTS,
    COUNT_LOST_THREADS,
    COUNT_LOST_PROFILES,
    COUNT_LOST_PAIRS,
    COUNT_LOST_HOLDS,
    COUNTERS
};

/* ---- Events ---- */

#define EVENT_RING_BYTES (2 << 20)
/* For each thread. Past the first limit, repeats are only counted; past the second, all are. */
#define REPORTS_PER_SECOND 256
#define DISTINCT_REPORTS_PER_SECOND 2048
#define PARENTS 8
#define COMMAND_LINE_BYTES 1024
#define SUBJECT_BYTES 512

enum event_type {
    EVENT_NEW_PROFILE,
    EVENT_REPLACED, /* a struct named_event */
    EVENT_LIBRARY,  /* a struct named_event */
    EVENT_NORMAL,
    EVENT_NEW_SEQUENCE,
    EVENT_ANOMALY,
    EVENT_SKIPPED, /* a count of the anomalies at the end of a burst that have no record */
    EVENT_TOLERIZE_LIMIT,
    EVENT_ANOMALY_LIMIT,
    EVENT_DELAY,   /* only the first of a burst */
    EVENT_REFUSAL, /* a struct named_event */
    EVENT_CONTEXT, /* a struct context_event */
    EVENT_SUBJECT, /* a struct subject_event, cut to length */
    EVENT_PEER,    /* a struct peer_event */
    EVENT_STOPPED, /* holds or stops changed */
    EVENT_ADOPT    /* a process's state needs another look */
};

enum refusal { REFUSAL_DRY_RUN, REFUSAL_LSM, REFUSAL_KILL };

/* Of each union, a record uses the field that names its type. */
struct event {
    u32 type;
    u32 profile;
    u32 pid;
    u32 tid;
    u32 uid;
    union {
        u32 started_by;    /* NEW_PROFILE: the normal profile that ran it, if any */
        u32 after_upgrade; /* ANOMALY */
        u32 dry_run;       /* DELAY */
        u32 subject_kind;  /* SUBJECT: an enum subject */
        u32 may_respond;   /* PEER: response applies to the thread */
    };
    u32 lfc;
    u32 score;
    u32 serial;
    u32 call;
    u32 missing; /* a bit for each distance */
    u16 filled;
    /* Whose share it counts in. It is split so that a released build's records still read. */
    u16 payer_low;
    u16 window[WINDOW];
    u8 comm[16];
    u64 time;
    u64 cgroup;
    union {
        u64 skipped;             /* ANOMALY, SKIPPED: anomalies since the last record */
        u64 recent_anomalies;    /* ANOMALY_LIMIT */
        u64 delay;               /* DELAY */
        u64 refusal;             /* REFUSAL: an enum refusal */
        u64 command_line_length; /* CONTEXT: before it was cut */
        u64 changed_pid;         /* STOPPED, ADOPT */
    };
    u64 burst;
    u16 skipped_pairs;
    u16 payer_high;
    u32 request;
};

struct named_event {
    struct event event;
    struct name name;
};

struct parent {
    u32 pid;
    u32 profile;
    u8 comm[16];
};

struct standing {
    u64 started; /* on the boot clock */
    u32 request;
    u32 session; /* the audit session */
    u16 role;
    u16 forked_for; /* an enum request_kind */
    u16 has_accepted;
    u8 leads_session;
    u8 has_own_root;
};

struct context_event {
    struct event event;
    struct parent parents[PARENTS];
    u8 command_line[COMMAND_LINE_BYTES];
    struct standing own;
    struct standing of_parents[PARENTS];
    u64 service; /* these four are the process's struct member's */
    u64 origin;
    u64 service_started;
    u64 member_flags;
};

/* The latest programs to be run, by pid, since a parent may be gone before the daemon looks. */
#define COMMAND_SLOTS 1024
#define KEPT_COMMAND_BYTES 496

struct command_slot {
    u64 started; /* the process's, on the boot clock */
    u32 pid;
    u32 length; /* before it was cut */
    u8 line[KEPT_COMMAND_BYTES];
};

struct subject_event {
    struct event event;
    u8 bytes[SUBJECT_BYTES];
};

struct peer_event {
    struct event event;
    struct peer peer;
};

struct library_key {
    u64 profile;
    struct stamp stamp;
};

/* ---- Requests that the daemon makes by running a program ---- */

enum control {
    CONTROL_SETUP,
    CONTROL_ADVANCE,
    CONTROL_SET_RULES,
    CONTROL_TEACH,
    CONTROL_IGNORE,
    CONTROL_CALIBRATE,
    CONTROL_UNTEACH,
    CONTROL_PARDON,
    CONTROL_LOCATE
};
enum replay_step {
    REPLAY_START = CALL_IDS,
    REPLAY_SIGNAL,
    REPLAY_EXEC,
    REPLAY_EXIT,
    REPLAY_NORMALIZE
};
enum adoption { ADOPT_SKIPPED, ADOPT_NEW, ADOPT_REFRESHED, ADOPT_RETRY };

/*
 * ---- Holds ----
 * Any build must be able to resume what another left stopped: these layouts never change.
 */

#define MAX_HOLDS 32768
#define HOLD_ANCESTORS 8
#define HOLD_LINGER 5000000000 /* a parent may react to a stop this long after it ended */

enum hold_state { HOLD_RELEASED, HOLD_ARMED, HOLD_STOPPED };

struct process_key {
    u64 pid;
    u64 started;
};

struct hold {
    u64 state;
    u64 since; /* the start of this run of holds */
    u64 decided;
    u64 until;
    u32 profile;
    u32 source;
    u64 foreign; /* a bit for each stop signal that someone else sent meanwhile */
    u32 ancestors[HOLD_ANCESTORS];
};

struct stop {
    u64 sender;
    u64 time;
};
