/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "writer.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { FLUSH_MILLISECONDS = 1000 };

static pthread_mutex_t writers_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ebph_writer *writers;

static int fail(int error)
{
    errno = error;
    return -1;
}

static void release_resources(struct ebph_writer *writer)
{
    for (struct thread_ring *thread; (thread = writer->rings); free(thread)) {
        writer->rings = thread->next;
        ring_unmap(thread->pen.ring);
        close(thread->file);
    }
    if (writer->socket >= 0)
        close(writer->socket);
    if (writer->bell >= 0)
        close(writer->bell);
    writer->socket = writer->bell = -1;
}

static void before_fork(void)
{
    pthread_mutex_lock(&writers_lock);
    for (struct ebph_writer *writer = writers; writer; writer = writer->next)
        pthread_mutex_lock(&writer->lock);
}

static void after_fork(void)
{
    for (struct ebph_writer *writer = writers; writer; writer = writer->next)
        pthread_mutex_unlock(&writer->lock);
    pthread_mutex_unlock(&writers_lock);
}

/* The child starts afresh at its first report. */
static void after_fork_in_child(void)
{
    for (struct ebph_writer *writer = writers; writer; writer = writer->next) {
        release_resources(writer);
        pthread_setspecific(writer->own_ring, NULL);
        writer->has_sender = writer->sender_sleeps = false;
        writer->unsent.size = writer->losses.missed = 0;
    }
    after_fork();
}

__attribute__((constructor)) static void on_load(void)
{
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

__attribute__((destructor)) static void on_program_exit(void)
{
    pthread_mutex_lock(&writers_lock);
    for (struct ebph_writer *writer = writers; writer; writer = writer->next)
        if (writer->flags & EBPH_SOCKET)
            ebph_writer_flush(writer);
    pthread_mutex_unlock(&writers_lock);
}

static void give_up_ring(void *thread)
{
    ((struct thread_ring *)thread)->is_taken = false;
}

static struct thread_ring *add_ring(struct ebph_writer *writer)
{
    struct thread_ring *thread = calloc(1, sizeof *thread);
    if (!thread || !(thread->pen.ring = ring_create(&thread->file))) {
        free(thread);
        return NULL;
    }
    thread->pen.waits = writer->flags & EBPH_WAIT;
    thread->sent.ring = thread->pen.ring;
    thread->next = writer->rings;
    writer->rings = thread;
    /* Here and now, so that a report survives even a crash that follows it at once. */
    sender_announce(writer);
    if (!thread->is_announced)
        sender_wake(writer);
    return thread;
}

static struct thread_ring *take_ring(struct ebph_writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    struct thread_ring *thread = writer->rings;
    while (thread && thread->is_taken)
        thread = thread->next;
    if (!thread && !sender_start(writer))
        thread = add_ring(writer);
    if (thread) {
        thread->is_taken = true;
        pthread_setspecific(writer->own_ring, thread);
    }
    pthread_mutex_unlock(&writer->lock);
    return thread;
}

static int report(struct ebph_writer *writer, int kind, const void *content, size_t size)
{
    struct thread_ring *thread = pthread_getspecific(writer->own_ring);
    bool is_first = !thread;
    if (!thread && !(thread = take_ring(writer)))
        return -1;
    ring_append(&thread->pen, kind, time(NULL), content, size);
    if (writer->flags & EBPH_SOCKET && is_first) { /* a forked child may `_exit` at once */
        pthread_mutex_lock(&writer->lock);
        sender_send_now(writer);
        pthread_mutex_unlock(&writer->lock);
        sender_wake(writer);
    } else if (writer->flags & EBPH_SOCKET) {
        atomic_thread_fence(memory_order_seq_cst);
        if (writer->sender_sleeps && atomic_exchange(&writer->sender_sleeps, false))
            sender_wake(writer);
    }
    return 0;
}

int ebph_report_address(struct ebph_writer *writer, const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return report(writer, RECORD_IPV4, &((const struct sockaddr_in *)address)->sin_addr, 4);
    if (address->sa_family == AF_INET6)
        return report(writer, RECORD_IPV6, &((const struct sockaddr_in6 *)address)->sin6_addr, 16);
    return fail(EAFNOSUPPORT);
}

int ebph_report_line(struct ebph_writer *writer, const char *line, size_t length)
{
    return length > EBPH_LONGEST_LINE ? fail(EMSGSIZE) : report(writer, RECORD_LINE, line, length);
}

struct ebph_writer *ebph_writer_open(const char *root, const char *channel, unsigned flags)
{
    if (!channel || !*channel || strlen(channel) > EBPH_LONGEST_CHANNEL ||
        flags & ~(EBPH_SOCKET | EBPH_WAIT)) {
        errno = EINVAL;
        return NULL;
    }
    struct ebph_writer *writer = calloc(1, sizeof *writer);
    if (!writer)
        return NULL;
    writer->flags = flags;
    writer->bell = -1;
    strcpy(writer->notice.channel, channel);
    pthread_mutex_init(&writer->lock, NULL);
    writer->folder = wire_folder(root);
    writer->socket = writer->folder ? wire_connect(writer->folder) : -1;
    bool may_come =
        writer->socket >= 0 || errno == ENOENT || errno == ECONNREFUSED || errno == EAGAIN;
    int error = may_come ? pthread_key_create(&writer->own_ring, give_up_ring) : errno;
    if (error) {
        release_resources(writer);
        free(writer->folder);
        free(writer);
        errno = error;
        return NULL;
    }
    pthread_mutex_lock(&writers_lock);
    writer->next = writers;
    writers = writer;
    pthread_mutex_unlock(&writers_lock);
    return writer;
}

static bool is_handed_over(struct ebph_writer *writer)
{
    for (struct thread_ring *thread = writer->rings; thread; thread = thread->next)
        if (thread->pen.ring->places[DAEMON_SLOT].position != thread->pen.ring->head)
            return false;
    return !writer->unsent.size;
}

int ebph_writer_flush(struct ebph_writer *writer)
{
    for (uint64_t deadline = monotonic_milliseconds() + FLUSH_MILLISECONDS;;) {
        pthread_mutex_lock(&writer->lock);
        bool is_done = is_handed_over(writer);
        if (!is_done && writer->socket < 0) {
            sender_connect(writer);
            sender_announce(writer);
            sender_wake(writer);
        }
        bool is_connected = writer->socket >= 0;
        pthread_mutex_unlock(&writer->lock);
        if (is_done)
            return 0;
        if (!is_connected || monotonic_milliseconds() > deadline)
            return fail(is_connected ? ETIMEDOUT : ENOTCONN);
        sleep_microseconds(200);
    }
}

void ebph_writer_close(struct ebph_writer *writer)
{
    if (!writer)
        return;
    ebph_writer_flush(writer);
    pthread_mutex_lock(&writers_lock);
    struct ebph_writer **link = &writers;
    while (*link != writer)
        link = &(*link)->next;
    *link = writer->next;
    pthread_mutex_unlock(&writers_lock);

    pthread_mutex_lock(&writer->lock);
    writer->is_closing = true;
    pthread_mutex_unlock(&writer->lock);
    if (writer->has_sender) {
        sender_wake(writer);
        pthread_join(writer->sender, NULL);
    }
    pthread_key_delete(writer->own_ring);
    release_resources(writer);
    free(writer->folder);
    free(writer);
}
