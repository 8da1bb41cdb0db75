/*
 * Noticing the runs of a hook that the kernel skips. While a task is preempted inside a program,
 * the kernel skips that program for every other task on that CPU.
 */

#include "monitor/preemption.h"
#include "common/compiler.c"
#include "common/kernel.c"
#include "common/parameters.c"
#include "monitor/maps.c"
#include "monitor/threads.c"

BPF_PERCPU_ARRAY(cpu_states, struct cpu_state, 1);
/* From a CPU's struct cpu_state to a variable of the kernel's. It is the same on every CPU. */
BPF_ARRAY(distances, u64, DISTANCES);
BPF_PROG_ARRAY(late_exec, 1);

INLINE struct cpu_state *get_cpu_state(void)
{
    int first = 0;
    return cpu_states.lookup(&first);
}

INLINE u64 distance_at(int place)
{
    u64 *distance = distances.lookup(&place);
    return distance ? *distance : 0;
}

INLINE u64 read_at_distance(struct cpu_state *cpu, u64 distance)
{
    cpu->address = (u64)cpu; /* the verifier allows no such sum with a pointer */
    return read64(fresh(cpu->address) + distance);
}

/* `program` and `map` are descriptors, the second of cpu_states. */
INLINE void locate_program(int place, u64 program, u64 map)
{
    u64 *distance = distances.lookup(&place);
    u64 base = read64(read64(open_file(map) + AT_FILE_PRIVATE) + AT_ARRAY_PER_CPU);
    program = read64(open_file(program) + AT_FILE_PRIVATE);
    u64 stats = read64(program + AT_PROGRAM_STATS), variable = stats + AT_STATS_MISSES;
    /* Where a kernel has neither of these, a backup works once its primary has been skipped. */
    if (place >= WATCHED_SKIPS && AT_PROGRAM_ACTIVE > 0)
        variable = read64(program + AT_PROGRAM_ACTIVE);
    else if (place >= WATCHED_SKIPS && AT_STATS_ACTIVE > 0)
        variable = stats + AT_STATS_ACTIVE;
    if (distance)
        *distance = variable - base;
}

INLINE u64 skips_since_switch(struct cpu_state *cpu, int which)
{
    struct skip_count *skips = &cpu->skips[which];
    return skips->distance ? read_at_distance(cpu, skips->distance) - skips->at_switch : 0;
}

INLINE u64 take_skips(struct cpu_state *cpu, int which)
{
    struct skip_count *skips = &cpu->skips[which];
    u64 distance = distance_at(which);
    u64 count = distance ? read_at_distance(cpu, distance) : 0;
    s64 more = distance == skips->distance ? count - skips->at_switch : 0;
    skips->distance = distance;
    skips->at_switch = count;
    return more > 0 ? more : 0;
}

/*
 * Charges the current thread with this CPU's skips. Whoever causes them cannot run meanwhile, so a
 * call hook that is skipped once stays so until the next switch.
 */
INLINE void note_skips(void)
{
    struct cpu_state *cpu = get_cpu_state();
    if (!cpu)
        return;
    u64 backup = take_skips(cpu, SKIPS_OF_BACKUP), calls = take_skips(cpu, SKIPS_OF_CALLS);
    u64 lost = take_skips(cpu, SKIPS_OF_URING);
    struct thread *thread = backup | calls | lost ? find_thread(current_tid()) : NULL;
    if (!thread)
        return;
    /* A thread can be preempted between the two hooks, with a call that neither has seen yet. */
    backup += thread->sighting == SKIPPED_BEFORE_SWITCH;
    if (backup > calls)
        thread->sighting = SKIPPED_BEFORE_SWITCH;
    else if (calls && thread->sighting)
        thread->sighting =
            thread->sighting == SKIPPED_BEFORE_SWITCH ? NOT_SEEN : SEEN_BEFORE_SWITCH;
    lost += cpu->skips[SKIPS_OF_BACKUP].distance && backup < calls ? backup : calls;
    if (lost && thread->watched) {
        thread->gap = CERTAIN_GAP;
        __sync_fetch_and_add(&cpu->lost_calls, lost);
    }
}

INLINE bool was_skipped(int which)
{
    struct cpu_state *cpu = get_cpu_state();
    return cpu && skips_since_switch(cpu, which);
}

INLINE void count_lost_call(void)
{
    struct cpu_state *cpu = get_cpu_state();
    if (cpu)
        __sync_fetch_and_add(&cpu->lost_calls, 1);
}

/* Returns true in just one of the two call hooks. */
INLINE bool is_first_to_see_call(struct thread *thread)
{
    u32 sighting = thread->sighting;
    if (parameter(IS_BACKUP)) {
        if (unlikely(sighting == SKIPPED_BEFORE_SWITCH) && was_skipped(SKIPS_OF_CALLS)) {
            thread->gap = CERTAIN_GAP;
            count_lost_call();
        }
        thread->sighting = SEEN_BY_BACKUP;
        return true;
    }
    if (!sighting)
        return true;
    thread->sighting = NOT_SEEN;
    if (sighting == SKIPPED_BEFORE_SWITCH)
        return true;
    /* If this hook was skipped since, the mark may be an earlier call's. */
    return sighting == SEEN_BEFORE_SWITCH && was_skipped(SKIPS_OF_BACKUP);
}

/* No pair may span a call that was missed, and a refused call may have ended among those. */
INLINE void close_gap(struct thread *thread)
{
    u32 gap = thread->gap;
    thread->gap = NO_GAP;
    if (gap == CERTAIN_GAP || was_skipped(SKIPS_OF_URING)) {
        forget_history(thread);
        thread->refusing = 0;
    }
}

INLINE void count_lost_check(void)
{
    struct cpu_state *cpu = get_cpu_state();
    if (cpu)
        __sync_fetch_and_add(&cpu->lost_checks, 1);
}

/* What thread->execs is once the task's latest exec has been handled. It is never 0. */
INLINE u8 exec_mark(char *task)
{
    return *(u64 *)(task + AT_TASK_EXECS) | 0x80;
}

/* Whether this run is needed. A backup's is if some task is preempted inside its primary. */
INLINE bool is_on_duty(void)
{
    if (!parameter(IS_BACKUP))
        return true;
    struct cpu_state *cpu = get_cpu_state();
    u64 place = parameter(PRIMARY_PLACE) % DISTANCES, distance = distance_at(place);
    if (!cpu || !distance || !(u32)read_at_distance(cpu, distance))
        return false;
    cpu->stood_in[place]++;
    return true;
}
