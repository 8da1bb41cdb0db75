/*
 * The client that an anomalous thread is serving: the one accepted connection among its open files
 * or, failing that, among those of the worker that forked it.
 */

#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/events.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/policy.c"
#include "monitor/preemption.c"
#include "monitor/requests.c"
#include "monitor/scratch.c"
#include "monitor/threads.c"

#define FILE_TYPE 0170000
#define FOLDER_FILE 0040000
#define REGULAR_FILE 0100000
#define SOCKET_FILE 0140000
#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define PROTOCOL_TCP 6
#define PROTOCOL_UDP 17
#define PROTOCOL_MPTCP 262
#define STATE_CONNECTED 1
#define STATE_LISTENING 10
#define FILES_A_TURN 128

INLINE void begin_search(struct search *search, u64 task)
{
    *search = (struct search){.task = task};
}

INLINE void note_client(struct search *search, u64 file, u64 socket, u64 kind)
{
    if (fresh(search->socket) == socket)
        return;
    search->kind = fresh(search->socket) ? PEER_SEVERAL : kind;
    search->socket = socket;
    search->file = file;
}

/* An accepted socket keeps its listener's backlog or name. One that dialled out has neither. */
INLINE void examine_socket(struct search *search, u64 file)
{
    u64 socket = read64(read64(file + AT_FILE_PRIVATE) + AT_SOCKET_SOCK);
    u16 family = read32(socket + AT_SOCK_FAMILY), protocol = read32(socket + AT_SOCK_PROTOCOL);
    u8 state = read32(socket + AT_SOCK_STATE);
    if (state == STATE_LISTENING) {
        search->listens = 1;
    } else if (family == AF_UNIX) {
        if (state == STATE_CONNECTED && AT_UNIX_NAME > 0 && read64(socket + AT_UNIX_NAME))
            note_client(search, file, socket, PEER_UNIX);
    } else if (family != AF_INET && family != AF_INET6) {
        return;
    } else if (protocol == PROTOCOL_UDP) {
        if (state != STATE_CONNECTED && (u16)read32(socket + AT_SOCK_LOCAL_PORT))
            search->takes_datagrams = 1;
    } else if (protocol == PROTOCOL_TCP || protocol == PROTOCOL_MPTCP) {
        if (read32(socket + AT_SOCK_BACKLOG) && (u16)read32(socket + AT_SOCK_PEER_PORT))
            note_client(search, file, socket, PEER_TCP);
    }
}

/* Returns true if there are more to look at. */
INLINE bool examine_some_files(struct search *search)
{
    u64 table = read64(read64(search->task + AT_TASK_FILES) + AT_FILES_TABLE);
    search->files = read64(table + AT_FDTABLE_FILES);
    search->size = read32(table + AT_FDTABLE_SIZE);
#pragma nounroll
    for (int turn = 0; turn < FILES_A_TURN; turn++) {
        if (fresh(search->next) >= fresh(search->size) || fresh(search->kind) == PEER_SEVERAL)
            return false;
        u64 file = read64(fresh(search->files) + 8 * fresh(search->next));
        search->next++;
        if (file &&
            (read32(read64(file + AT_FILE_INODE) + AT_INODE_MODE) & FILE_TYPE) == SOCKET_FILE)
            examine_socket(search, file);
    }
    return true;
}

/*
 * The two serve the same client only while neither has accepted another since the fork. The login
 * path's client is an administrator, and no cause of what runs in the session.
 */
INLINE bool move_to_parent(struct search *search)
{
    u64 task = read64(search->task + AT_TASK_PARENT);
    u32 tid = read32(task + AT_TASK_TID);
    struct thread *child = find_thread(read32(search->task + AT_TASK_TID));
    struct thread *parent = find_thread(tid);
    if (!child || !parent || !parent->watched || parent->role != ROLE_NONE ||
        child->forked_by != tid || child->parent_request != parent->request ||
        child->request != parent->request)
        return false;
    u64 generations = search->generations + 1;
    begin_search(search, task);
    search->generations = generations;
    return generations <= PEER_GENERATIONS;
}

/* Among threads, only one that an accepting thread started is known to be there for a client. */
INLINE bool may_be_another_threads(u64 task, struct thread *thread)
{
    return read32(read64(task + AT_TASK_SIGNAL) + AT_SIGNAL_LIVE) > 1 &&
           (!is_for_client(thread) || thread->has_accepted);
}

INLINE u32 unix_link(u64 socket)
{
    return mix(0, socket) >> 32;
}

/* The tgid that connected to this accepted UNIX socket. */
INLINE u32 dialled_by(u64 socket)
{
    return read32(read64(socket + AT_SOCK_PEER_PID) + AT_PID_NUMBERS);
}

/* PEER_TCP, or a kind that casts doubt on the one connection that was found. */
INLINE u32 kind_with_doubts(struct search *search, struct thread *server)
{
    if (server && search->listens && read64(search->file + AT_FILE_EPOLL))
        return PEER_EVENT_LOOP;
    if (search->takes_datagrams)
        return PEER_DATAGRAMS;
    return !server || may_be_another_threads(search->task, server) ? PEER_THREADS : PEER_TCP;
}

INLINE void describe_peer(struct peer *peer, struct search *search)
{
    u64 socket = search->socket;
    *peer = (struct peer){.kind = search->kind};
    u16 family = read32(socket + AT_SOCK_FAMILY);
    if (socket && family != AF_UNIX)
        peer->local_port = read32(socket + AT_SOCK_LOCAL_PORT);
    if (peer->kind != PEER_TCP && peer->kind != PEER_UNIX)
        return;
    struct thread *server = find_thread(read32(search->task + AT_TASK_TID));
    if (peer->kind == PEER_UNIX) {
        peer->address[0] = unix_link(read64(socket + AT_UNIX_PEER));
        peer->sequence = dialled_by(socket);
        peer->unread = read32(socket + AT_SOCK_RECEIVED);
        peer->unix_kind = kind_with_doubts(search, server);
        return;
    }
    if (family == AF_INET6)
        copy(&peer->address, (void *)(socket + AT_SOCK_PEER_ADDRESS6));
    else
        peer->address[1] = (u64)read32(socket + AT_SOCK_PEER_ADDRESS) << 32 | 0xffff0000;
    peer->port = __builtin_bswap16(read32(socket + AT_SOCK_PEER_PORT));
    peer->sequence = read32(socket + AT_TCP_READ);
    peer->kind = kind_with_doubts(search, server);
    /* A process with no listener exists for this client alone, whatever it does meanwhile. */
    if (!server || !search->listens)
        return;
    u32 last_data = read32(socket + AT_SOCK_LAST_RECEIVED);
    peer->silent = (u32)bpf_jiffies64() - last_data;
    if (server->turned_at && (s32)(server->turned_at - last_data) > 0)
        peer->overtaken = server->turned_at - last_data;
}

INLINE bool is_same_peer(struct peer *one, struct peer *other)
{
    return one->kind == other->kind && one->port == other->port &&
           one->address[0] == other->address[0] && one->address[1] == other->address[1];
}

/* What one client caused stays in the window while the next is served, and is not the next's. */
INLINE void charge_peer(struct thread *thread, struct peer *found)
{
    struct frame *frame = &thread->frame;
    struct peer *peer = &frame->peer;
    /* With some pair known, and so soon after the close, it is still the last client's doing. */
    bool is_aftermath = found->kind == PEER_NONE && thread->just_reported < WINDOW &&
                        frame->position - frame->charged_at <= WINDOW;
    if (is_same_peer(peer, found)) {
        if (found->silent < peer->silent)
            peer->silent = found->silent;
        peer->sequence = found->sequence;
    } else if (found->kind != PEER_NONE || !(is_aftermath || frame->peer_is_inherited)) {
        *peer = *found;
        frame->peer_is_inherited = 0;
        frame->peer_counts_after = frame->lfc > 1 ? frame->charged_at + WINDOW : 0;
    }
    if (!is_aftermath)
        frame->charged_at = frame->position;
    if (frame->position > frame->peer_counts_after)
        peer->score += thread->just_reported;
    if (peer->score > frame->score)
        peer->score = frame->score;
}

INLINE void report_peer(struct thread *thread, struct settings *settings)
{
    struct peer_event record;
    if (thread->frame.peer.kind == PEER_NONE)
        return;
    describe_event(&record.event, EVENT_PEER, thread->profile, thread);
    record.event.may_respond = may_respond(thread, settings);
    record.peer = thread->frame.peer;
    send_record(&record, sizeof record);
}

/* Calls itself, which keeps the verifier's walk short. The kernel allows some 30 such turns. */
int find_peer(struct bpf_raw_tracepoint_args *ctx)
{
    __attribute__((cleanup(release_slot))) struct inquiry *work = get_inquiry();
    if (!work)
        return PASS_ON;
    struct search *search = &work->search;
    if (examine_some_files(search) || (!fresh(search->kind) && move_to_parent(search))) {
        stages.call(ctx, STAGE_PEER);
        search->kind = PEER_TOO_MANY_FILES;
    }
    struct settings *settings = get_settings();
    struct thread *thread = find_thread(current_tid());
    if (!settings || !thread)
        return PASS_ON;
    u32 id = thread->profile;
    struct profile *profile = profiles.lookup(&id);
    if (profile && !search->generations && (search->listens || search->takes_datagrams))
        profile->serves = 1;
    describe_peer(&work->peer, search);
    charge_peer(thread, &work->peer);
    report_peer(thread, settings);
    return PASS_ON;
}
