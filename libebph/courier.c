/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "writer.h"

enum { BATCHING_MICROSECONDS = 500 };

void courier_wake(struct ebph_writer *writer)
{
    eventfd_write(writer->bell, 1);
}

void courier_connect(struct ebph_writer *writer)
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

void courier_announce(struct ebph_writer *writer)
{
    for (struct lane *lane = writer->lanes; lane && writer->socket >= 0; lane = lane->next) {
        if (!lane->is_announced)
            lane->is_announced =
                writer->flags & EBPH_SOCKET || send_notice(writer, NOTICE_RING, NULL, lane->file);
        if (lane->is_announced)
            lane->pen.ring->attached |= 1 << DAEMON_SLOT;
    }
}

/* With no daemon, there is nobody to wait for. */
static void disconnect(struct ebph_writer *writer)
{
    close(writer->socket);
    writer->socket = -1;
    for (struct lane *lane = writer->lanes; lane; lane = lane->next) {
        lane->is_announced = false;
        lane->pen.ring->attached = 0;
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
    for (struct lane *lane = writer->lanes; send_unsent(writer) && lane; lane = lane->next)
        if (ring_fetch(&lane->sent, &writer->unsent, &writer->losses) &&
            writer->unsent.size > largest)
            largest = writer->unsent.size;
    return largest;
}

void courier_send_now(struct ebph_writer *writer)
{
    if (writer->socket >= 0)
        send_batches(writer);
}

static bool any_lane(struct ebph_writer *writer, bool (*test)(struct lane *))
{
    struct lane *lane = writer->lanes;
    while (lane && !test(lane))
        lane = lane->next;
    return lane;
}

static bool has_news(struct lane *lane)
{
    return ring_has_news(&lane->sent);
}

static bool is_unannounced(struct lane *lane)
{
    return !lane->is_announced;
}

static void rest(struct ebph_writer *writer, size_t just_sent)
{
    struct pollfd ends[] = {{writer->bell, POLLIN, 0}, {writer->socket, POLLRDHUP, 0}};
    bool retries = writer->socket < 0 || any_lane(writer, is_unannounced);
    int timeout = retries ? RECONNECT_MILLISECONDS : -1;
    bool gathers = false;
    if (writer->socket >= 0 && writer->unsent.size) {
        ends[1].events |= POLLOUT;
    } else if (writer->socket >= 0 && writer->flags & EBPH_SOCKET) {
        writer->courier_sleeps = !just_sent;
        gathers = just_sent && just_sent < BLOCK / 2;
        timeout = just_sent || any_lane(writer, has_news) ? 0 : timeout;
    }
    pthread_mutex_unlock(&writer->lock);
    if (gathers)
        sleep_microseconds(BATCHING_MICROSECONDS);
    eventfd_t rings;
    if (poll(ends, 2, timeout) > 0 && ends[0].revents)
        eventfd_read(writer->bell, &rings);
    bool is_cut_off = ends[1].revents & ~POLLOUT;
    pthread_mutex_lock(&writer->lock);
    writer->courier_sleeps = false;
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
        courier_connect(writer);
        courier_announce(writer);
        bool sends = writer->socket >= 0 && writer->flags & EBPH_SOCKET;
        rest(writer, sends ? send_batches(writer) : 0);
    }
    pthread_mutex_unlock(&writer->lock);
    return NULL;
}

int courier_start(struct ebph_writer *writer)
{
    sigset_t all, earlier;
    if (writer->has_courier)
        return 0;
    if (writer->bell < 0 && (writer->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return -1;
    courier_connect(writer);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &earlier);
    int error = pthread_create(&writer->courier, NULL, run, writer);
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
    writer->has_courier = !error;
    errno = error;
    return error ? -1 : 0;
}
