/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "writer.h"

enum { BATCHING_MICROSECONDS = 500 };

void sender_wake(struct ebph_writer *writer)
{
    eventfd_write(writer->bell, 1);
}

void sender_connect(struct ebph_writer *writer)
{
    if (writer->socket < 0)
        writer->socket = wire_connect(writer->folder);
}

static bool send_notice(struct ebph_writer *writer, int kind, struct chunk *chunk, int file)
{
    writer->notice.kind = kind;
    writer->notice.count = writer->losses.missed;
    return wire_send(writer->socket, writer->notice, chunk, file);
}

void sender_announce(struct ebph_writer *writer)
{
    for (struct thread_ring *thread = writer->rings; thread && writer->socket >= 0;
         thread = thread->next) {
        if (!thread->is_announced)
            thread->is_announced =
                writer->flags & EBPH_SOCKET || send_notice(writer, NOTICE_RING, NULL, thread->file);
        if (thread->is_announced)
            thread->pen.ring->attached |= 1 << DAEMON_SLOT;
    }
}

/* With no daemon, there is nobody to wait for. */
static void disconnect(struct ebph_writer *writer)
{
    close(writer->socket);
    writer->socket = -1;
    for (struct thread_ring *thread = writer->rings; thread; thread = thread->next) {
        thread->is_announced = false;
        thread->pen.ring->attached = 0;
    }
}

static bool send_unsent(struct ebph_writer *writer)
{
    if (writer->unsent.size && !send_notice(writer, NOTICE_BATCH, &writer->unsent, -1))
        return false;
    if (writer->unsent.size)
        writer->losses.missed = writer->unsent.size = 0;
    return true;
}

/* Returns the size of the largest batch. */
static size_t send_batches(struct ebph_writer *writer)
{
    size_t largest = 0;
    for (struct thread_ring *thread = writer->rings; send_unsent(writer) && thread;
         thread = thread->next)
        if (ring_fetch(&thread->sent, &writer->unsent, &writer->losses) &&
            writer->unsent.size > largest)
            largest = writer->unsent.size;
    return largest;
}

void sender_send_now(struct ebph_writer *writer)
{
    if (writer->socket >= 0)
        send_batches(writer);
}

static bool any_ring(struct ebph_writer *writer, bool (*test)(struct thread_ring *))
{
    struct thread_ring *thread = writer->rings;
    while (thread && !test(thread))
        thread = thread->next;
    return thread;
}

static bool has_news(struct thread_ring *thread)
{
    return ring_has_news(&thread->sent);
}

static bool is_unannounced(struct thread_ring *thread)
{
    return !thread->is_announced;
}

static void rest(struct ebph_writer *writer, size_t just_sent)
{
    struct pollfd ends[] = {{writer->bell, POLLIN, 0}, {writer->socket, POLLRDHUP, 0}};
    bool retries = writer->socket < 0 || any_ring(writer, is_unannounced);
    int timeout = retries ? RECONNECT_MILLISECONDS : -1;
    bool gathers = false;
    if (writer->socket >= 0 && writer->unsent.size) {
        ends[1].events |= POLLOUT;
    } else if (writer->socket >= 0 && writer->flags & EBPH_SOCKET) {
        writer->sender_sleeps = !just_sent;
        gathers = just_sent && just_sent < BLOCK / 2;
        timeout = just_sent || any_ring(writer, has_news) ? 0 : timeout;
    }
    pthread_mutex_unlock(&writer->lock);
    if (gathers)
        sleep_microseconds(BATCHING_MICROSECONDS);
    eventfd_t rings;
    if (poll(ends, 2, timeout) > 0 && ends[0].revents)
        eventfd_read(writer->bell, &rings);
    bool is_cut_off = ends[1].revents & ~POLLOUT;
    pthread_mutex_lock(&writer->lock);
    writer->sender_sleeps = false;
    if (is_cut_off) {
        disconnect(writer);
        pthread_mutex_unlock(&writer->lock);
        poll(ends, 1, RECONNECT_MILLISECONDS); /* a hub that refuses us must not make us spin */
        pthread_mutex_lock(&writer->lock);
    }
}

static void *run(void *argument)
{
    struct ebph_writer *writer = argument;
    pthread_mutex_lock(&writer->lock);
    while (!writer->is_closing) {
        sender_connect(writer);
        sender_announce(writer);
        bool sends = writer->socket >= 0 && writer->flags & EBPH_SOCKET;
        rest(writer, sends ? send_batches(writer) : 0);
    }
    pthread_mutex_unlock(&writer->lock);
    return NULL;
}

int sender_start(struct ebph_writer *writer)
{
    sigset_t all, earlier;
    if (writer->has_sender)
        return 0;
    if (writer->bell < 0 && (writer->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return -1;
    sender_connect(writer);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &earlier);
    int error = pthread_create(&writer->sender, NULL, run, writer);
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
    writer->has_sender = !error;
    errno = error;
    return error ? -1 : 0;
}
