/* The maps of footprints, and what all their programs begin with. */

#include "monitor/maps.c"
#include "common/compiler.c"
#include "footprints/footprints.h"
#include "monitor/members.c"
#include "monitor/preemption.h"
#include "monitor/scratch.c"
#include "monitor/threads.c"

/* When a program sees an access. At MOMENT_CHECK, another will see it again once it is made. */
enum moment { MOMENT_AFTER, MOMENT_BEFORE, MOMENT_CHECK, MOMENT_EXEC };

/* Node adds a suffix to its argument, and a shell searches for it, so that may name no file. */
enum exec_doubt { MAY_BE_WORKER = 1, MAY_BE_NO_SCRIPT = 2, MAY_LACK_SUFFIX = 4 };

/* Functions share their state here, so the verifier checks each of them only once. */
struct work {
    struct access record;
    u8 overrun[LONGEST_COMPONENT + 1]; /* the verifier cannot see that the last name fits */
    u64 task;
    u64 seed;
    u64 dentry, mount, root_dentry, root_mount;
    u64 depth, suffix;
    u64 hashes[MAX_DEPTH]; /* of each name, from the file up */
    u32 stems[MAX_DEPTH];
    u16 starts[MAX_DEPTH]; /* in the record's names */
    u64 name[HASHED_NAME_BYTES / 8 + 1];
    u64 path, marks, is_covered;
    u64 given; /* where the path is in the caller's memory */
    u64 position, end;
    u64 cgroup, unit, unit_name;
    u64 arguments[ARGUMENTS + 2];
    struct search search;
    u64 moment, is_at_entry;
    u64 doubts;           /* of enum exec_doubt */
    u64 is_beyond_cgroup; /* no hook of a cgroup sees it */
    u64 exact_key, classes, folder, place, nearness;
    struct pattern_row matched;
    u8 text[GIVEN_BYTES + 8];
};

struct budget {
    u64 due[BUDGETS];
};

BPF_ARRAY(footprint_settings, struct footprint_settings, 1);
BPF_PERCPU_ARRAY(footprint_counters, u64, FOOTPRINT_COUNTERS);
BPF_PERCPU_ARRAY(works, struct work, SCRATCH_SLOTS);
BPF_RINGBUF_OUTPUT(accesses, ACCESS_RING_BYTES / PAGE_SIZE);

BPF_F_TABLE("hash", u64, struct service, services, MAX_SERVICES, BPF_F_NO_PREALLOC);
BPF_TABLE("lru_hash", u64, u64, service_of_origin, 4096);
BPF_F_TABLE("hash", u64, u32, entries, MAX_SERVICES *MAX_ENTRIES, BPF_F_NO_PREALLOC);
BPF_F_TABLE("hash", u64, u32, markers, MAX_MARKERS, BPF_F_NO_PREALLOC);
BPF_TABLE("lru_hash", u64, struct budget, budgets, 4 * MAX_SERVICES);
BPF_F_TABLE("hash", u64, struct guard, guards, MAX_SERVICES, BPF_F_NO_PREALLOC);
BPF_F_TABLE("hash", u64, u32, hints, MAX_HINTS, BPF_F_NO_PREALLOC);
BPF_ARRAY(patterns, struct pattern_row, PATTERN_ROWS);
/* Digests of accesses that need no further look. Losing one only costs that look. */
BPF_ARRAY(recent, u64, RECENT_SLOTS);

#define run(function, argument) ((int (*)(u64))(function))(argument)

INLINE void *callback(u64 function)
{
    u64 address = ((u64)CALLBACK_MARK << 32) + function;
    opaque(address);
    return (void *)address;
}

/* The function ends the loop by returning 1. */
INLINE void repeat(u32 most_turns, u64 function)
{
    ((long (*)(u32, void *, void *, u64))BPF_FUNC_loop)(most_turns, callback(function), NULL, 0);
}

INLINE struct footprint_settings *get_footprint_settings(void)
{
    int first = 0;
    return footprint_settings.lookup(&first);
}

INLINE struct work *get_work(void)
{
    int slot = held_slot();
    return works.lookup(&slot);
}

int claim_work(void *moment)
{
    claim_slot();
    struct work *work = get_work();
    if (work) {
        work->moment = (u64)moment;
        work->is_at_entry = work->is_beyond_cgroup = false;
    }
    return 0;
}

/* As hold_scratch(). */
#define hold_work(moment)                                                                          \
    __attribute__((cleanup(release_slot), unused)) int held = run(FN_CLAIM_WORK, moment)

INLINE void count_loss(int counter)
{
    u64 *value = footprint_counters.lookup(&counter);
    if (value)
        __sync_fetch_and_add(value, 1);
}

/* One round of mix() would let two chosen words cancel out, whatever the seed. */
INLINE u64 stir(u64 hash, u64 value)
{
    return mix(mix(hash, value), 0);
}

INLINE u64 key_of(struct work *work, u64 reach, u64 target, u64 detail)
{
    u64 start = stir(work->seed, work->record.member.service);
    return stir(stir(stir(start, work->record.action << 8 | reach), target), detail);
}

INLINE bool is_public(u64 *address)
{
    u8 *bytes = (u8 *)address, first = bytes[12], second = bytes[13];
    if (address[0] || (u32)address[1] != 0xffff0000)
        return (bytes[0] & 0xe0) == 0x20;
    return first && first != 10 && first != 127 && first < 224 &&
           !(first == 100 && (second & 0xc0) == 64) && !(first == 169 && second == 254) &&
           !(first == 172 && (second & 0xf0) == 16) && !(first == 192 && second == 168);
}

INLINE u64 *recent_slot(u64 digest)
{
    int slot = digest % RECENT_SLOTS;
    return recent.lookup(&slot);
}

INLINE bool is_recent(u64 digest)
{
    u64 *slot = recent_slot(digest);
    return slot && *slot == digest;
}

INLINE void make_recent(u64 digest)
{
    u64 *slot = recent_slot(digest);
    if (slot)
        *slot = digest;
}

/* Whether the process is charged to a service, which the daemon may still have to name. */
INLINE bool is_charged(struct member *member)
{
    if (unlikely(!member->service) && member->origin) {
        u64 origin = member->origin, *service = service_of_origin.lookup(&origin);
        if (!service)
            return true;
        member->service = *service;
    }
    return member->service > NO_SERVICE;
}

/* The task's process, unless it is out of scope or ignored. */
INLINE struct member *watched_member_of(char *task)
{
    struct thread *thread = find_thread(*(u32 *)(task + AT_TASK_TID));
    u32 tgid = *(u32 *)(task + AT_TASK_TGID);
    return thread && thread->watched ? find_member(tgid) : NULL;
}

INLINE struct member *charged_member_of(char *task)
{
    struct member *member = watched_member_of(task);
    return member && is_charged(member) ? member : NULL;
}

#define watched_member() watched_member_of((char *)bpf_get_current_task_btf())
#define charged_member() charged_member_of((char *)bpf_get_current_task_btf())

INLINE struct service *service_of(struct member *member)
{
    u64 id = member->service;
    return services.lookup(&id);
}

INLINE void hand_in_counts(struct member *member)
{
    struct service *service = service_of(member);
    if (service) {
        __sync_fetch_and_add(&service->counts.accesses[ACTION_READ], member->uncounted[0]);
        __sync_fetch_and_add(&service->counts.accesses[ACTION_WRITE], member->uncounted[1]);
    }
    member->uncounted[0] = member->uncounted[1] = 0;
}

/* Starts a record. Each access that a call makes needs its own. */
INLINE struct work *begin_access(struct member *member, u32 action, u32 flags)
{
    struct footprint_settings *settings = get_footprint_settings();
    struct work *work = get_work();
    if (!settings || !work)
        return NULL;
    struct access *record = &work->record;
    record->member = *member;
    record->action = action;
    record->flags = flags | (member->flags & IS_SERVING ? TRAIT_SERVING : 0);
    record->protocol = record->port = record->privilege = record->size = record->given[0] = 0;
    record->address[0] = record->address[1] = record->digest = 0;
    work->depth = work->suffix = work->marks = work->given = work->doubts = 0;
    work->seed = settings->seed;
    work->task = current_task();
    return work;
}
