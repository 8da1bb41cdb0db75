/* Telling the daemon of an access, with who made it and for whom. */

#include "common/compiler.c"
#include "common/kernel.c"
#include "footprints/footprints.h"
#include "footprints/maps.c"
#include "footprints/sparing.c"
#include "monitor/context.c"
#include "monitor/events.c"
#include "monitor/paths.c"
#include "monitor/peers.c"
#include "monitor/requests.c"
#include "monitor/shares.c"

#define REPEAT_SHIFT 26 /* of nanoseconds: a process's repeats within 67 ms are sent once */
#define MOST_FILES_SEARCHED 4096
#define VM_WRITE 2
#define EBUSY 16
#define SLASH_ETC 0x6374652f

INLINE void list_client(struct access *record, u64 socket)
{
    u64 count = fresh(record->client_count);
    u16 family = read32(socket + AT_SOCK_FAMILY);
    if (count >= MOST_CLIENTS || family == AF_UNIX)
        return;
    opaque(count);
    u64 *address = &record->clients[2 * (count % MOST_CLIENTS)];
    address[0] = 0;
    address[1] = (u64)read32(socket + AT_SOCK_PEER_ADDRESS) << 32 | 0xffff0000;
    if (family == AF_INET6)
        bpf_probe_read_kernel(address, 16, (void *)(socket + AT_SOCK_PEER_ADDRESS6));
    record->client_count = count + 1;
}

/* One step of the search for a client, or for a listener. */
int next_file(void *turn)
{
    struct work *work = get_work();
    if (!work)
        return 1;
    struct search *search = &work->search;
    if (!search->next) {
        u64 table = read64(read64(search->task + AT_TASK_FILES) + AT_FILES_TABLE);
        search->files = read64(table + AT_FDTABLE_FILES);
        search->size = read32(table + AT_FDTABLE_SIZE);
    }
    bool is_adoption = work->record.flags & IS_ADOPTED;
    if (search->next >= search->size)
        return is_adoption || search->kind || !move_to_parent(search);
    u64 file = read64(search->files + 8 * search->next++), earlier = search->socket;
    if (file && (read32(read64(file + AT_FILE_INODE) + AT_INODE_MODE) & FILE_TYPE) == SOCKET_FILE)
        examine_socket(search, file);
    if (search->socket != earlier)
        list_client(&work->record, search->socket);
    return work->record.client_count == MOST_CLIENTS && !is_adoption;
}

INLINE void search_files(struct work *work)
{
    begin_search(&work->search, work->task);
    work->record.client_count = 0;
    repeat(MOST_FILES_SEARCHED, FN_NEXT_FILE);
    if (work->search.next < work->search.size && work->search.kind != PEER_SEVERAL)
        work->search.kind = PEER_TOO_MANY_FILES;
}

/* bpf_find_vma passes the mapping second. BCC would take a second parameter for a register's name.
 */
int note_mapping(void *task)
{
    u64 mapping;
    asm volatile("%0 = r2" : "=r"(mapping));
    struct work *work = get_work();
    if (work && read64(mapping + AT_MAPPING_FILE) &&
        !(read64(mapping + AT_MAPPING_FLAGS) & VM_WRITE))
        work->record.flags |= IS_CONSTANT;
    return 0;
}

INLINE void describe_given_path(struct work *work)
{
    long (*find_mapping)(void *, u64, void *, void *, u64) = (void *)BPF_FUNC_find_vma;
    if (!work->given)
        return;
    bpf_probe_read_user_str(work->record.given, sizeof work->record.given, (void *)work->given);
    void *task = bpf_get_current_task_btf();
    /* While another thread changes the mappings, a path as libc gives it has the benefit of the
     * doubt. */
    if (find_mapping(task, work->given, callback(FN_NOTE_MAPPING), NULL, 0) == -EBUSY &&
        *(u32 *)work->record.given == SLASH_ETC)
        work->record.flags |= IS_CONSTANT;
}

/* What sshd or login does once a user is known is that user's doing. */
INLINE bool works_for_a_user(struct member *member, u64 task)
{
    if (AT_TASK_SESSION > 0 && read32(task + AT_TASK_SESSION) != member->session)
        return true;
    return member->flags & IS_FORKED && member->flags & IS_SERVING && leads_session(task);
}

/* Until the daemon has named a service, it counts as one with its user's others. */
INLINE bool is_within_budget(struct access *record, u64 kind)
{
    u64 user = paying_user(current_task()), payer = record->member.service ?: user;
    u64 users_key = ~user, interval = SECOND / RECORDS_A_SECOND;
    struct budget unspent = {}, *own = budgets.lookup_or_try_init(&payer, &unspent);
    struct budget *users = budgets.lookup_or_try_init(&users_key, &unspent);
    opaque(kind);
    if (!own || !users || kind >= BUDGETS)
        return true;
    RESERVE_AS_QUERY;
    void *waiting = accesses.ringbuf_reserve(0);
    u64 quarters = (u64)waiting / (ACCESS_RING_BYTES / 4);
    return take_share(&own->due[kind], &users->due[kind], interval, RECORDS_AT_ONCE * interval,
                      quarters, kind != BUDGET_FILES || record->flags & IS_REFUSABLE);
}

INLINE void note_lost_access(struct member *member)
{
    struct service *service = service_of(member);
    count_loss(COUNT_LOST_ACCESSES);
    if (service)
        __sync_fetch_and_add(&service->counts.lost, 1);
}

int send_access(void *budget_kind)
{
    struct work *work = get_work();
    struct host *host = get_host();
    if (!work || !host)
        return 0;
    struct access *record = &work->record;
    u64 now = bpf_ktime_get_ns();
    if (record->action < ACTIONS) {
        u64 repeated =
            stir(stir(record->digest, now >> REPEAT_SHIFT), bpf_get_current_pid_tgid() >> 32);
        if (is_recent(repeated) ||
            (record->member.flags & IS_LOGIN && works_for_a_user(&record->member, work->task)))
            return 0;
        make_recent(repeated);
    }
    if (!(record->flags & IS_ADOPTED) && !is_within_budget(record, (u64)budget_kind)) {
        note_lost_access(&record->member);
        return 0;
    }
    describe_given_path(work);
    begin_search(&work->search, work->task);
    if (!(record->flags & IS_ADOPTED)) {
        search_files(work);
        record->flags |= run(FN_IS_SPARED, 0) ? 0 : MAY_RESPOND;
    }
    describe_peer(&record->peer, &work->search);
    struct thread *thread = find_thread(read32(work->task + AT_TASK_TID));
    if (!thread)
        return 0;
    describe_event(&record->context.event, 0, thread->profile, thread);
    read_family(&record->context, work->task, thread, host);
    if (!(record->flags & IS_ADOPTED))
        record->context.event.command_line_length =
            read_command_line(record->context.command_line, COMMAND_LINE_BYTES, work->task);
    u64 size = fresh(record->size);
    if (size <= NAMES_BYTES &&
        accesses.ringbuf_output(record, sizeof *record - NAMES_BYTES + size, 0))
        note_lost_access(&record->member);
    return 0;
}
