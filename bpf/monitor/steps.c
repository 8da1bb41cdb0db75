/*
 * Logging what a proxy, or a server's thread, does on its sockets. The daemon reads the logs only
 * for a high alert, to follow that request back to its client.
 */

#include "monitor/steps.h"
#include "common/arch.c"
#include "common/compiler.c"
#include "common/kernel.c"
#include "monitor/maps.c"
#include "monitor/monitor.h"
#include "monitor/peers.c"
#include "monitor/requests.c"

#define FASTCGI_HEADER 8 /* it may come in a buffer of its own */

BPF_F_TABLE("array", u32, struct socket_step, steps, STEP_LOGS *STEPS, BPF_F_MMAPABLE);
BPF_ARRAY(heads, struct head, HEADS);
BPF_ARRAY(step_counts, struct step_count, STEP_LOGS);
BPF_PROG_ARRAY(tracer, 1);

INLINE bool is_traced(struct thread *thread)
{
    return (u8)thread->tracing;
}

INLINE void choose_tracing(struct thread *thread, struct profile *profile,
                           struct settings *settings)
{
    bool may_serve = thread->tid != thread->pid && thread->role == ROLE_NONE &&
                     (is_for_client(thread) || profile->serves);
    if (!settings->trace_clients)
        thread->tracing = 0;
    else if (profile->is_proxy)
        thread->tracing = profile->is_proxy;
    else if (thread->tracing != RUNS_EVENT_LOOP)
        thread->tracing = may_serve ? TRACE_THREAD : 0;
}

INLINE void log_step(struct thread *thread, struct socket_step *step)
{
    int log = thread->tracing == TRACE_THREAD ? LOG_OF_THREADS : LOG_OF_PROXIES;
    struct step_count *count = step_counts.lookup(&log);
    if (!count)
        return;
    u64 number = fetch_and_increment(&count->steps);
    u32 place = log * STEPS + number % STEPS;
    struct socket_step *slot = steps.lookup(&place);
    if (!slot)
        return;
    step->time = bpf_ktime_get_ns();
    step->pid = thread->pid;
    step->tid = thread->tid;
    step->profile = thread->profile;
    step->flags |= thread->tracing == TRACE_ORDERED_PROXY ? IS_ORDERED : 0;
    *slot = *step;
    asm volatile("" : : : "memory");
    slot->number = number + 1;
}

INLINE void log_fork(struct thread *parent, struct thread *child)
{
    struct socket_step step = {.kind = STEP_FORK, .child = child->pid};
    if (parent->tracing == TRACE_THREAD && child->pid == child->tid)
        log_step(parent, &step);
}

/* The request's method and path are in it. Returns its number, or 0. */
INLINE u32 keep_head(u64 call, char *registers)
{
    int first = 0;
    struct settings *settings = get_settings();
    struct step_count *count = step_counts.lookup(&first);
    u64 parts[4] = {saved_register(registers, AT_ARGUMENT_2),
                    saved_register(registers, AT_ARGUMENT_3)};
    if (!settings || !count || !settings->log_command_lines || IS_SENDFILE(call))
        return 0;
    if (IS_SENDMSG(call))
        bpf_probe_read_user(parts, 2 * sizeof *parts, (void *)(parts[0] + 2 * sizeof *parts));
    if (IS_SENDMSG(call) || IS_WRITEV(call)) {
        bool has_two = parts[1] > 1;
        bpf_probe_read_user(parts, has_two ? sizeof parts : sizeof parts / 2, (void *)parts[0]);
        if (has_two && parts[1] <= FASTCGI_HEADER) {
            parts[0] = parts[2];
            parts[1] = parts[3];
        }
    }
    if (parts[1] <= FASTCGI_HEADER)
        return 0;
    u32 number = fetch_and_increment(&count->heads) + 1;
    int place = number % HEADS;
    struct head *head = heads.lookup(&place);
    u64 size = parts[1];
    opaque(size);
    if (size > HEAD_BYTES)
        size = HEAD_BYTES;
    if (!head || bpf_probe_read_user(head->bytes, size, (void *)parts[0]))
        return 0;
    head->number = number;
    head->size = size;
    return number;
}

INLINE void describe_unix_step(struct socket_step *step, u64 socket)
{
    step->flags |= ON_UNIX;
    if (AT_UNIX_NAME > 0 && load64(socket + AT_UNIX_NAME)) {
        step->flags |= ON_CLIENT;
        step->link = unix_link(load64(socket + AT_UNIX_PEER));
        step->sequence = dialled_by(socket);
    } else {
        step->link = unix_link(socket);
        step->sequence = bpf_get_current_pid_tgid() >> 32;
    }
}

INLINE void describe_tcp_step(struct socket_step *step, u64 socket, u16 family)
{
    step->port = __builtin_bswap16(load64(socket + AT_SOCK_PEER_PORT));
    step->local_port = load64(socket + AT_SOCK_LOCAL_PORT);
    if (!(u32)load64(socket + AT_SOCK_BACKLOG)) {
        step->link = (u32)step->local_port << 16 | step->port;
        step->sequence = load64(socket + AT_TCP_WRITTEN);
        return;
    }
    step->flags |= ON_CLIENT;
    step->link = (u32)step->port << 16 | step->local_port;
    step->sequence = load64(socket + AT_TCP_READ) + 1; /* it is about to read at least a byte */
    if (family == AF_INET6) {
        step->address[0] = load64(socket + AT_SOCK_PEER_ADDRESS6);
        step->address[1] = load64(socket + AT_SOCK_PEER_ADDRESS6 + 8);
    } else {
        step->address[1] = load64(socket + AT_SOCK_PEER_ADDRESS) << 32 | 0xffff0000;
    }
}

/* Returns false if the descriptor is no socket that a request travels on. */
INLINE bool describe_step(struct socket_step *step, char *task, u32 descriptor)
{
    char *table = *(char **)(*(char **)(task + AT_TASK_FILES) + AT_FILES_TABLE);
    if (descriptor >= *(u32 *)(table + AT_FDTABLE_SIZE))
        return false;
    u64 file = load64(*(u64 *)(table + AT_FDTABLE_FILES) + 8 * (u64)descriptor);
    u64 inode = load64(file + AT_FILE_INODE);
    if ((load64(inode + AT_INODE_MODE) & FILE_TYPE) != SOCKET_FILE)
        return false;
    u64 socket = load64(load64(file + AT_FILE_PRIVATE) + AT_SOCKET_SOCK);
    u16 family = load64(socket + AT_SOCK_FAMILY), protocol = load64(socket + AT_SOCK_PROTOCOL);
    step->socket = load64(inode + AT_INODE_NUMBER);
    step->flags = (u32)load64(socket + AT_SOCK_RECEIVED) ? FINDS_DATA : 0;
    if (family == AF_UNIX)
        describe_unix_step(step, socket);
    else if (family != AF_INET && family != AF_INET6)
        return false;
    else if (protocol == PROTOCOL_TCP || protocol == PROTOCOL_MPTCP)
        describe_tcp_step(step, socket, family);
    else /* A datagram may be any client's, as in HTTP/3. */
        step->kind = STEP_TURN;
    return true;
}

INLINE u32 kind_of_step(u64 call)
{
    if (IS_READING(call))
        return STEP_READ;
    if (IS_CLOSE(call))
        return STEP_CLOSE;
    if (IS_CONNECT(call))
        return STEP_CONNECT;
    return IS_EPOLL_WAIT(call) ? STEP_TURN : STEP_WRITE;
}

INLINE void trace_step(struct thread *thread, char *task, u64 call)
{
    struct socket_step step = {.kind = kind_of_step(call)};
    char *registers = user_registers();
    bool is_thread = thread->tracing == TRACE_THREAD, waits = step.kind == STEP_TURN;
    if (!waits) {
        if (!describe_step(&step, task, saved_register(registers, AT_ARGUMENT_1)) ||
            (is_thread && !(step.flags & ON_CLIENT)))
            return;
        if (step.kind == STEP_WRITE && !(step.flags & ON_CLIENT))
            step.head = keep_head(call, registers);
    }
    log_step(thread, &step);
    /* Such a thread serves many clients at once, so its steps would tell nothing. */
    if (is_thread && waits)
        thread->tracing = RUNS_EVENT_LOOP;
}
