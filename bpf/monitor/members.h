/* What the monitor shares with footprints. Each of these maps is pinned under a hash of this. */

#define MEMBER_SLOTS 4096
#define MAX_MEMBERS 65536 /* beside those in slots */
#define MAX_SERVICES 512
#define MAX_RULE_USERS 1024

enum member_flag {
    IS_SERVING = 1,    /* it, or a process that it comes from, has asked for a client */
    IS_LOGIN = 2,      /* it runs sshd or login, for nobody yet */
    IS_FORKED = 4,     /* it has run no program since its fork */
    IS_FROM_START = 8, /* its service was known before the start that it belongs to */
    IS_SESSION = 16,   /* it is still sshd or login, but a user's */
    IS_CONTAINER = 32,
    HAS_WAITED = 64,       /* in an accept that blocks */
    HAS_PASSED_CHECK = 128 /* the file of its current exec was not refused */
};

/* A process, and the service that it is charged to. A child starts with a copy of its parent's. */
struct member {
    u64 owner;   /* its tgid */
    u64 service; /* the origin's, once the daemon has named it */
    u64 origin;  /* its unit, or the command that began its container or listener; else 0 */
    u64 unit;
    u64 command; /* a hash of its program, arguments, user and working directory */
    u64 started_at;
    u64 signalled_at;
    u64 unnumbered_socket; /* the last that it bound to port 0 */
    u32 flags;
    u32 session;      /* the audit session in which it ran its program */
    u32 counted_at;   /* in jiffies */
    u32 uncounted[2]; /* reads and writes that are not yet in its service's counts */
    u32 accepted_at;
};

enum access_stage { STAGE_ACCESS, STAGE_RESUME, STAGE_EXEC, ACCESS_STAGES };
enum condition { CONDITION_USER, CONDITION_SERVICE };

/* The key of the `programs` rules that one user or service satisfies. The id of all ones has the
 * rules that name any. */
struct condition_key {
    u64 kind;
    u64 id;
};
