/* Who made an anomalous call, and what it touched. Read at once, since the process may soon be
 * gone. */

#include "common/arch.c"
#include "common/call_ids.h"
#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/events.c"
#include "monitor/maps.c"
#include "monitor/members.c"
#include "monitor/monitor.h"
#include "monitor/paths.c"
#include "monitor/peers.c"
#include "monitor/preemption.c"
#include "monitor/requests.c"
#include "monitor/scratch.c"
#include "monitor/shares.c"
#include "monitor/threads.c"

#define CONTEXT_INTERVAL (SECOND / 10)
#define LONGEST_ADDRESS 128
#define STATE_CLOSED 7
#define EXECUTE_BITS 0111
#define HEARTBEAT_MODE 1 /* a gunicorn worker shows that it is alive by setting this on a file */

INLINE void read_standing(struct standing *standing, u64 leader, struct thread *thread)
{
    *standing =
        (struct standing){read64(leader + AT_TASK_STARTED), .session = audit_session(leader),
                          .leads_session = leads_session(leader)};
    if (!thread)
        return;
    standing->request = thread->request;
    standing->has_own_root = thread->root != ROOT_HOST;
    standing->role = thread->role;
    standing->forked_for = thread->parent_request % 4;
    standing->has_accepted = thread->has_accepted;
}

INLINE void read_family(struct context_event *record, u64 task, struct thread *thread,
                        struct host *host)
{
    read_standing(&record->own, leader_of(task), thread);
#pragma nounroll
    for (int i = 0; i < PARENTS; i++) {
        struct parent *parent = &record->parents[i];
        task = leader_of(read64(task + AT_TASK_PARENT));
        struct thread *known = find_thread(read32(task + AT_TASK_TID));
        parent->profile = known ? known->profile : 0;
        read_standing(&record->of_parents[i], task, known);
        parent->pid = visible_id(task, host);
        copy(&parent->comm, (void *)(task + AT_TASK_COMM));
    }
}

/* Returns the whole line's length, or 0 if it is not in memory. */
INLINE u64 read_command_line(u8 *line, u64 room, u64 task)
{
    u64 memory = read64(task + AT_TASK_MEMORY), start = read64(memory + AT_MEMORY_ARGUMENTS);
    u64 length = read64(memory + AT_MEMORY_ARGUMENTS_END) - start, kept = length;
    opaque(kept);
    if (kept > room)
        kept = room;
    return bpf_probe_read_user(line, kept, (void *)start) ? 0 : length;
}

INLINE void keep_command_line(struct thread *thread, struct settings *settings)
{
    int place = thread->pid % COMMAND_SLOTS;
    struct command_slot *slot = command_slots.lookup(&place);
    if (!slot || !settings->log_command_lines)
        return;
    slot->pid = thread->pid;
    slot->started = read64(current_task() + AT_TASK_STARTED);
    slot->length = read_command_line(slot->line, sizeof slot->line, current_task());
}

INLINE void report_context(struct thread *thread, struct settings *settings)
{
    struct host *host = get_host();
    if (!host)
        return;
    struct context_event *record = events.ringbuf_reserve(sizeof(struct context_event));
    if (!record) {
        count(COUNT_LOST_EVENTS, 1);
        return;
    }
    describe_event(&record->event, EVENT_CONTEXT, thread->profile, thread);
    thread->described_at = record->event.time;
    read_family(record, current_task(), thread, host);
    struct member *member = current_member();
    record->service = member ? member->service : 0;
    record->origin = member ? member->origin : 0;
    record->service_started = member ? member->started_at : 0;
    record->member_flags = member ? member->flags : 0;
    if (settings->log_command_lines)
        record->event.command_line_length =
            read_command_line(record->command_line, COMMAND_LINE_BYTES, current_task());
    events.ringbuf_submit(record, 0);
}

INLINE void report_subject(struct inquiry *work, struct thread *thread, u32 call, u32 kind,
                           u64 size)
{
    describe_event(&work->subject.event, EVENT_SUBJECT, thread->profile, thread);
    work->subject.event.call = call;
    work->subject.event.subject_kind = kind;
    opaque(size);
    if (size > SUBJECT_BYTES)
        return;
    send_record(&work->subject, sizeof(struct event) + size);
    work->bytes_sent += sizeof(struct event) + size;
}

INLINE bool report_path(struct inquiry *work, struct thread *thread, u32 call, u64 path)
{
    s64 size = bpf_probe_read_user_str(work->subject.bytes, SUBJECT_BYTES, (void *)path);
    if (size > 1)
        report_subject(work, thread, call, SUBJECT_PATH, size);
    return size > 0;
}

INLINE void report_address(struct inquiry *work, struct thread *thread, u64 address, u64 length)
{
    opaque(length);
    if (length > LONGEST_ADDRESS)
        length = LONGEST_ADDRESS;
    if (address && !bpf_probe_read_user(work->subject.bytes, length, (void *)address))
        report_subject(work, thread, thread->call, SUBJECT_ADDRESS, length);
}

INLINE void report_subjects(struct inquiry *work, struct thread *thread, struct settings *settings)
{
    u64 call = thread->call;
    opaque(call);
    u32 subjects = settings->subjects[call % CALL_IDS];
    if (!subjects)
        return;
    if (subjects & SUBJECT_MESSAGE) {
        u64 message[2];
        bpf_probe_read_user(message, sizeof message, (void *)work->arguments[1]);
        report_address(work, thread, message[0], (u32)message[1]);
        return;
    }
#pragma unroll
    for (int i = 0; i < ARGUMENTS - 1; i++) {
        u64 pointer = work->arguments[i];
        if (!(subjects >> i & 1) || !pointer)
            continue;
        if (subjects & SUBJECT_ADDRESS) {
            report_address(work, thread, pointer, (u32)work->arguments[i + 1]);
        } else if (!report_path(work, thread, call, pointer)) {
            thread->unread_path = pointer;
            thread->unread_call = call;
        }
    }
}

INLINE u32 type_of_file(u64 file)
{
    return read32(read64(file + AT_FILE_INODE) + AT_INODE_MODE) & FILE_TYPE;
}

/* A connection that the process made, and that was refused or reset. */
INLINE bool has_failed(u64 file)
{
    u64 socket = read64(read64(file + AT_FILE_PRIVATE) + AT_SOCKET_SOCK);
    return type_of_file(file) == SOCKET_FILE &&
           (u16)read32(socket + AT_SOCK_PROTOCOL) == PROTOCOL_TCP &&
           (u8)read32(socket + AT_SOCK_STATE) == STATE_CLOSED &&
           read32(socket + AT_SOCK_PEER_ADDRESS) && !read32(socket + AT_SOCK_BACKLOG);
}

/* What the call's arguments say for it, or against it. The daemon looks at a chmod's path. */
INLINE void report_evidence(struct inquiry *work, struct thread *thread)
{
    u32 call = thread->call;
    u64 file = call < CALLS_URING ? open_file(work->arguments[0]) : 0;
    u64 mode = IS_CHMOD(call) ? work->arguments[1] : IS_CHMOD_AT(call) ? work->arguments[2] : 0;
    if (mode & EXECUTE_BITS && mode != HEARTBEAT_MODE &&
        (!IS_FCHMOD(call) || type_of_file(file) == REGULAR_FILE))
        report_subject(work, thread, call, SUBJECT_MADE_EXECUTABLE, 0);
    else if (file && has_failed(file))
        report_subject(work, thread, call, SUBJECT_FAILED_PEER, 0);
}

/* The open that came before may have been no anomaly, or have had a relative path. */
INLINE void report_listed_folder(struct inquiry *work)
{
    struct scratch *naming = get_scratch();
    struct host *host = get_host();
    if (!naming || !host)
        return;
    name_file(naming, open_file(work->arguments[0]), current_task(), host);
    s64 size = bpf_probe_read_kernel_str(work->subject.bytes, SUBJECT_BYTES, naming->program.path);
    struct thread *thread = find_thread(current_tid());
    if (thread && size > 1)
        report_subject(work, thread, thread->call, SUBJECT_PATH, size);
}

/* We cannot bring a page into memory, but the call that was given the path has done so by now. */
INLINE void report_unread_path(struct inquiry *work, struct thread *thread)
{
    if (thread->unread_path)
        report_path(work, thread, thread->unread_call, thread->unread_path);
    thread->unread_path = 0;
}

/* After an exec that page is gone, but the kernel has a copy. */
INLINE void report_unread_program(struct inquiry *work, struct thread *thread, u64 program)
{
    if (!thread->unread_path)
        return;
    thread->unread_path = 0;
    u64 name = read64(program + AT_BINPRM_NAME);
    s64 size = bpf_probe_read_kernel_str(work->subject.bytes, SUBJECT_BYTES, (void *)name);
    report_subject(work, thread, thread->unread_call, SUBJECT_PATH, size);
}

/* For an event other than an anomaly, which is to follow. */
INLINE void report_context_and_peer(struct thread *thread, struct settings *settings)
{
    report_context(thread, settings);
    report_peer(thread, settings);
}

/* Returns whether there is a peer to search for. */
INLINE bool describe_anomaly(void)
{
    struct settings *settings = get_settings();
    struct inquiry *work = get_inquiry();
    struct thread *thread = find_thread(current_tid());
    if (!settings || !work || !thread)
        return false;
    opaque(work); /* LLVM 19 would add to it before the check. */
    work->bytes_sent = 0;
    report_unread_path(work, thread);
    if (!thread->just_reported)
        return false;
    if (bpf_ktime_get_ns() - thread->described_at >= CONTEXT_INTERVAL)
        report_context(thread, settings);
    read_arguments(work->arguments, thread->call);
    report_subjects(work, thread, settings);
    report_evidence(work, thread);
    /* Long paths take far more of the ring than the anomaly itself has paid for. */
    if (work->bytes_sent)
        has_ring_room(thread->profile, kind_of(thread, settings), work->bytes_sent);
    begin_search(&work->search, current_task());
    if (IS_LISTING(thread->call))
        report_listed_folder(work);
    return true;
}

/* Reached by a tail call, after an anomaly's own record. find_peer releases the scratch. */
int on_anomaly(struct bpf_raw_tracepoint_args *ctx)
{
    claim_slot();
    if (describe_anomaly())
        stages.call(ctx, STAGE_PEER);
    release_slot(NULL);
    return PASS_ON;
}
