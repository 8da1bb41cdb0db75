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
    for (struct lane *lane; (lane = writer->lanes); free(lane)) {
        writer->lanes = lane->next;
        ring_unmap(lane->pen.ring);
        close(lane->file);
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
        pthread_setspecific(writer->own_lane, NULL);
        writer->has_courier = writer->courier_sleeps = false;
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

static void give_up_lane(void *lane)
{
    ((struct lane *)lane)->is_taken = false;
}

static struct lane *add_lane(struct ebph_writer *writer)
{
    struct lane *lane = calloc(1, sizeof *lane);
    if (!lane || !(lane->pen.ring = ring_create(&lane->file))) {
        free(lane);
        return NULL;
    }
    lane->pen.waits = writer->flags & EBPH_WAIT;
    lane->sent.ring = lane->pen.ring;
    lane->next = writer->lanes;
    writer->lanes = lane;
    /* Here and now, so that a report survives even a crash that follows it at once. */
    courier_announce(writer);
    if (!lane->is_announced)
        courier_wake(writer);
    return lane;
}

static struct lane *take_lane(struct ebph_writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    struct lane *lane = writer->lanes;
    while (lane && lane->is_taken)
        lane = lane->next;
    if (!lane && !courier_start(writer))
        lane = add_lane(writer);
    if (lane) {
        lane->is_taken = true;
        pthread_setspecific(writer->own_lane, lane);
    }
    pthread_mutex_unlock(&writer->lock);
    return lane;
}

static int report(struct ebph_writer *writer, int kind, const void *content, size_t size)
{
    struct lane *lane = pthread_getspecific(writer->own_lane);
    bool is_first = !lane;
    if (!lane && !(lane = take_lane(writer)))
        return -1;
    ring_append(&lane->pen, kind, time(NULL), content, size);
    if (writer->flags & EBPH_SOCKET && is_first) { /* a forked child may `_exit` at once */
        pthread_mutex_lock(&writer->lock);
        courier_send_now(writer);
        pthread_mutex_unlock(&writer->lock);
        courier_wake(writer);
    } else if (writer->flags & EBPH_SOCKET) {
        atomic_thread_fence(memory_order_seq_cst);
        if (writer->courier_sleeps && atomic_exchange(&writer->courier_sleeps, false))
            courier_wake(writer);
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
    int error = may_come ? pthread_key_create(&writer->own_lane, give_up_lane) : errno;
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
    for (struct lane *lane = writer->lanes; lane; lane = lane->next)
        if (lane->pen.ring->places[DAEMON_SLOT].position != lane->pen.ring->head)
            return false;
    return !writer->unsent.size;
}

int ebph_writer_flush(struct ebph_writer *writer)
{
    for (uint64_t deadline = monotonic_milliseconds() + FLUSH_MILLISECONDS;;) {
        pthread_mutex_lock(&writer->lock);
        bool is_done = is_handed_over(writer);
        if (!is_done && writer->socket < 0) {
            courier_connect(writer);
            courier_announce(writer);
            courier_wake(writer);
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
    if (writer->has_courier) {
        courier_wake(writer);
        pthread_join(writer->courier, NULL);
    }
    pthread_key_delete(writer->own_lane);
    release_resources(writer);
    free(writer->folder);
    free(writer);
}
