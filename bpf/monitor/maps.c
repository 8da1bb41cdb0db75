/* The maps of the system-call monitor. Large ones allocate an entry only when it is used. */

#include "common/compiler.c"
#include "monitor/monitor.h"

union zeroes {
    struct pairs pairs;
    struct tile tile;
    struct profile profile;
    struct thread thread;
};

BPF_ARRAY(settings, struct settings, 1);
BPF_ARRAY(host, struct host, 1);
BPF_ARRAY(zeroes, union zeroes, 1);
BPF_ARRAY(blank_pairs, struct pairs, 1); /* what a new profile starts with */
BPF_PERCPU_ARRAY(counters, u64, COUNTERS);
BPF_RINGBUF_OUTPUT(events, EVENT_RING_BYTES / PAGE_SIZE);

BPF_ARRAY(thread_slots, struct thread, THREAD_SLOTS);
BPF_F_TABLE("hash", u32, struct thread, more_threads, MAX_THREADS, BPF_F_NO_PREALLOC);

BPF_F_TABLE("hash", u32, struct profile, profiles, MAX_PROFILES, BPF_F_NO_PREALLOC);
BPF_F_TABLE("hash", u32, struct name, origins, MAX_PROFILES, BPF_F_NO_PREALLOC);
BPF_F_TABLE("hash", u32, struct pairs, pairs, MAX_PROFILES, BPF_F_NO_PREALLOC);
BPF_F_TABLE("hash", struct tile_key, struct tile, tiles, MAX_EXTRA_TILES, BPF_F_NO_PREALLOC);
BPF_F_TABLE("hash", struct name, struct alias, aliases, MAX_NAMES, BPF_F_NO_PREALLOC);
BPF_TABLE("lru_hash", struct library_key, u8, libraries, 8192);
BPF_TABLE("lru_hash", u64, u8, reported_pairs, 8192);
BPF_TABLE("lru_hash", u32, u64, reloads, 4096); /* by pid, when it was last told to */
BPF_ARRAY(command_slots, struct command_slot, COMMAND_SLOTS);

BPF_F_TABLE("hash", struct name, u32, roles, 4096, BPF_F_NO_PREALLOC);
BPF_F_TABLE("hash", struct unit_name, struct unit, units, 2 * MAX_UNITS, BPF_F_NO_PREALLOC);
BPF_F_TABLE("hash", struct process_key, struct hold, holds, MAX_HOLDS, BPF_F_NO_PREALLOC);
BPF_TABLE("lru_hash", struct process_key, struct stop, stops, 2048);

BPF_PROG_ARRAY(stages, STAGES);

INLINE struct settings *get_settings(void)
{
    int first = 0;
    return settings.lookup(&first);
}

INLINE struct host *get_host(void)
{
    int first = 0;
    return host.lookup(&first);
}

INLINE void *get_zeroes(void)
{
    int first = 0;
    return zeroes.lookup(&first);
}

/* Helper calls, because the compiler would spell out one instruction for every 8 bytes. */
#define copy(to, from) bpf_probe_read_kernel(to, sizeof *(to), from)
#define clear(place) copy(place, get_zeroes())

INLINE void count(int counter, u64 amount)
{
    u64 *value = counters.lookup(&counter);
    if (value)
        __sync_fetch_and_add(value, amount);
}
