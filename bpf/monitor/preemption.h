/* What keeps the hooks right when they can be preempted. The maps are pinned under a hash of this.
 */

#define SCRATCH_SLOTS 16 /* on each CPU */

/* A backup is the same code on a kind of hook that cannot be preempted. */
enum hook_parameter { IS_BACKUP, PRIMARY_PLACE };

/*
 * The places in `distances`. The first lead to the kernel's count of the runs that a program has
 * missed on a CPU. The rest lead to its mark that a task is inside a program there.
 */
enum skip_place { SKIPS_OF_BACKUP, SKIPS_OF_CALLS, SKIPS_OF_URING, WATCHED_SKIPS };
#define DISTANCES 32

/* What the primary call hook knows of the backup, which runs before it. */
enum backup_mark { NOT_SEEN, SEEN_BY_BACKUP, SEEN_BEFORE_SWITCH, SKIPPED_BEFORE_SWITCH };
enum gap { NO_GAP, GAP_IF_URING_SKIPPED, CERTAIN_GAP };

struct skip_count {
    u64 distance;
    u64 at_switch;
};

struct cpu_state {
    u64 address; /* its own, as a number */
    u64 lost_calls;
    u64 lost_checks;
    struct skip_count skips[WATCHED_SKIPS];
    u64 claims[SCRATCH_SLOTS]; /* a tid, above a byte with the slot's number */
    u64 stood_in[DISTANCES];   /* the runs that a backup made up for */
};
