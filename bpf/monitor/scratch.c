/*
 * Work space that does not fit the stack. A preempted task keeps its CPU but shares it, so each CPU
 * has several slots, and a task claims one for as long as it is in a hook.
 */

#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/preemption.c"
#include "monitor/runs.h"

#define LONGEST_COMPONENT 255
#define PATH_MASK 1023
#define ARGUMENTS 6

/* The search for a peer, which spans tail calls. */
struct search {
    u64 task, generations, files, size, next;
    u64 file, socket, kind, listens, takes_datagrams;
};

struct inquiry {
    u64 arguments[ARGUMENTS];
    struct subject_event subject;
    struct search search;
    struct peer peer;
    u64 bytes_sent;
};

/* In place of the kernel's struct linux_binprm, for a backup. */
struct exec_copy {
    u8 fields[SIZE_BINPRM];
    u8 name[PATH_MASK + 1];
    u8 interpreter[LONGEST_COMPONENT + 1];
    u8 word[LONGEST_COMPONENT + 1];
    u64 address;
};

struct scratch {
    struct name program; /* all that is known of the file */
    struct name key;
    struct unit_name unit;
    struct thread thread;
    /* Kept out of registers: see paths.c. */
    u64 dentry, mount, start, skip, length, position, component;
    u64 finding, user, starter, loader, run_path, unplaced_root, in_container;
    u64 arguments, arguments_end, applet_length;
    u8 applet[APPLET_BYTES];
    u8 script[PATH_MASK + 1];
    u8 backwards[2 * (PATH_MASK + 1)]; /* the verifier cannot see that a start and a length fit */
    struct inquiry inquiry;
    struct exec_copy exec;
};

BPF_PERCPU_ARRAY(scratches, struct scratch, SCRATCH_SLOTS);

/* Returns SCRATCH_SLOTS if the task has none. */
INLINE int held_slot(void)
{
    struct cpu_state *cpu = get_cpu_state();
    u64 tid = current_tid();
#pragma nounroll
    for (int slot = 0; cpu && slot < SCRATCH_SLOTS; slot++) {
        /* The number comes from the claim, or the verifier would go on once for each slot. */
        u64 claim = fresh(cpu->claims[slot]);
        if (claim >> 8 == tid)
            return (u8)claim;
    }
    return SCRATCH_SLOTS;
}

INLINE void claim_slot(void)
{
    struct cpu_state *cpu = get_cpu_state();
    u64 owner = (u64)current_tid() << 8;
#pragma nounroll
    for (int slot = 0; cpu && slot < SCRATCH_SLOTS; slot++)
        if (!__sync_val_compare_and_swap(&cpu->claims[slot], 0, owner | slot))
            return;
    count_lost_check();
}

INLINE void release_slot(void *unused)
{
    struct cpu_state *cpu = get_cpu_state();
    u64 slot = held_slot();
    opaque(slot);
    if (cpu && slot < SCRATCH_SLOTS)
        fresh(cpu->claims[slot]) = 0;
}

/* Until the end of the block. Such blocks must not nest, and no tail call may leave one. */
#define hold_scratch() __attribute__((cleanup(release_slot), unused)) int held = (claim_slot(), 0)

INLINE struct scratch *get_scratch(void)
{
    int slot = held_slot();
    return scratches.lookup(&slot);
}

INLINE struct inquiry *get_inquiry(void)
{
    struct scratch *work = get_scratch();
    return work ? &work->inquiry : NULL;
}
