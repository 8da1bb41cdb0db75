/* What proxies and a server's threads did on their sockets lately. The maps are pinned under a hash
 * of this. */

#define STEPS 32768 /* in each log */
#define HEADS 1024
#define HEAD_BYTES 1016

/* An ordered proxy goes from a client's request to its backend, and back, with nothing between. */
enum tracing { TRACE_ORDERED_PROXY = 1, TRACE_PROXY, TRACE_THREAD, RUNS_EVENT_LOOP = 0x100 };
enum step_log { LOG_OF_PROXIES, LOG_OF_THREADS, STEP_LOGS };

/* At STEP_TURN, a thread goes on to work that has nothing to do with its last. */
enum step_kind { STEP_READ = 1, STEP_WRITE, STEP_CLOSE, STEP_CONNECT, STEP_TURN, STEP_FORK };
enum socket_step_flag { ON_CLIENT = 1, ON_UNIX = 2, FINDS_DATA = 4, IS_ORDERED = 8 };

/*
 * Both ends of a connection have the same `link`: the two ports, or a hash of the UNIX socket that
 * dialled. `sequence` is how far a TCP socket has been written or read, or the tgid that dialled.
 */
struct socket_step {
    u64 time;
    u64 address[2]; /* the client's, as in a struct peer */
    u32 number;     /* counted from 1, and written last */
    u32 socket;     /* its inode */
    u32 pid;
    u32 tid;
    u32 profile;
    union {
        u32 link;
        u32 child; /* STEP_FORK */
    };
    u32 sequence;
    u32 head; /* the number of the struct head with the start of what it wrote */
    u16 port;
    u16 local_port;
    u16 kind;
    u16 flags;
};

struct head {
    u32 number;
    u32 size;
    u8 bytes[HEAD_BYTES];
};

/* Each is on a cache line of its own. */
struct step_count {
    u64 steps;
    u64 heads;
    u64 unused[6];
};
