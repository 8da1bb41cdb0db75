/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The daemon's end of the reporting API. It reads every writer's rings, and hands them on to the
 * other readers. What comes in batches it writes to rings of its own, one for each channel, so
 * that no reader can hold it up.
 */
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "../wire.h"
#include "jails.h"

enum { MOST_CLIENTS = 4096, MOST_FEEDS = 8192, MOST_FEEDS_A_WRITER = 2048, MOST_OWN_FEEDS = 128 };
enum { STALE_SECONDS = 600, NOTICES_A_TURN = 4 };
enum { BUSY_POLL_NANOSECONDS = 250000, IDLE_POLL_NANOSECONDS = 2000000, BUSY_MILLISECONDS = 50 };

struct client {
    struct client *next;
    int socket, slot; /* slot is 0 for a writer */
    u32 feeds;
    u64 missed_unseen;
};

struct feed {
    struct feed *next;
    struct client *writer; /* NULL once it has gone, and in our own */
    bool is_own;
    int file;
    struct pen pen;
    struct cursor cursor;
    u64 unannounced; /* a bit for each reader's slot */
    struct notice notice;
};

struct hub {
    struct hub_totals totals; /* first, for Python to read */
    int listener, poller;
    u32 own_feeds;
    u64 last_busy;
    struct client *clients, *readers[SLOTS];
    struct feed *feeds, **turn;
    struct losses losses;
    struct chunk chunk;
};

static bool watch(struct hub *hub, int socket, struct client *client)
{
    struct epoll_event event = {EPOLLIN, {.ptr = client}};
    return !epoll_ctl(hub->poller, EPOLL_CTL_ADD, socket, &event);
}

EXPORTED struct hub *hub_new(int listener)
{
    struct hub *hub = calloc(1, sizeof *hub);
    if (!hub)
        return NULL;
    hub->listener = listener;
    hub->turn = &hub->feeds;
    hub->poller = epoll_create1(EPOLL_CLOEXEC);
    return watch(hub, listener, NULL) ? hub : NULL;
}

static void attach(struct feed *feed, int slot)
{
    struct place *place = &feed->cursor.ring->places[slot];
    place->position = feed->cursor.position;
    place->sequence = feed->cursor.sequence;
    feed->cursor.ring->attached |= 1ULL << slot;
    feed->unannounced |= 1ULL << slot;
}

static void announce(struct hub *hub, struct feed *feed)
{
    for (int slot = 1; feed->unannounced && slot < SLOTS; slot++) {
        if (!(feed->unannounced >> slot & 1))
            continue;
        feed->notice.position = feed->cursor.ring->places[slot].position;
        feed->notice.sequence = feed->cursor.ring->places[slot].sequence;
        if (wire_send(hub->readers[slot]->socket, feed->notice, NULL, feed->file))
            feed->unannounced &= ~(1ULL << slot);
    }
}

/* It goes on where the last daemon stopped. */
static struct feed *add_feed(struct hub *hub, struct ring *ring, int file, const char *channel)
{
    struct feed *feed = ring && hub->totals.rings < MOST_FEEDS ? calloc(1, sizeof *feed) : NULL;
    if (!feed) {
        hub->totals.refused++;
        if (ring)
            ring_unmap(ring);
        if (file >= 0)
            close(file);
        return NULL;
    }
    struct place *own = &ring->places[DAEMON_SLOT];
    feed->cursor = (struct cursor){ring, DAEMON_SLOT, own->position, own->sequence};
    feed->file = file;
    feed->notice.kind = NOTICE_RING;
    strcpy(feed->notice.channel, channel);
    ring->attached = 1 << DAEMON_SLOT;
    ring->is_abandoned = false;
    for (int slot = 1; slot < SLOTS; slot++)
        if (hub->readers[slot])
            attach(feed, slot);
    announce(hub, feed);
    feed->next = hub->feeds;
    hub->totals.rings++;
    return hub->feeds = feed;
}

static void remove_feed(struct hub *hub, struct feed **link)
{
    struct feed *feed = *link;
    struct ring *ring = feed->cursor.ring;
    for (int slot = 1; slot < SLOTS; slot++)
        if (feed->unannounced >> slot & 1)
            hub->readers[slot]->missed_unseen +=
                feed->cursor.sequence - ring->places[slot].sequence;
    ring->is_abandoned = true;
    *link = feed->next;
    ring_unmap(ring);
    close(feed->file);
    free(feed);
    hub->totals.rings--;
}

static struct feed *own_feed(struct hub *hub, const char *channel)
{
    struct feed *feed = hub->feeds;
    while (feed && !(feed->is_own && !strcmp(feed->notice.channel, channel)))
        feed = feed->next;
    if (feed)
        return feed;
    int file = -1;
    struct ring *ring = hub->own_feeds < MOST_OWN_FEEDS ? ring_create(&file) : NULL;
    if ((feed = add_feed(hub, ring, ring ? file : -1, channel))) {
        feed->is_own = true;
        feed->pen.ring = ring;
        hub->own_feeds++;
    }
    return feed;
}

static void take_batch(struct hub *hub, const struct notice *notice)
{
    struct feed *feed = own_feed(hub, notice->channel);
    if (!feed)
        return;
    /* A gap in the numbers tells every reader of the loss. */
    feed->pen.sequence += notice->count;
    for (const struct record *record; (record = chunk_next(&hub->chunk));)
        ring_append(&feed->pen, record->kind, record->time, record->content, record->size);
    hub->losses.damaged += hub->chunk.at < hub->chunk.size;
}

static void take_ring(struct hub *hub, struct client *writer, const struct notice *notice, int file)
{
    struct ring *ring = writer->feeds < MOST_FEEDS_A_WRITER ? ring_map(file) : NULL;
    struct feed *feed = add_feed(hub, ring, file, notice->channel);
    if (feed) {
        feed->writer = writer;
        writer->feeds++;
    }
}

static bool admit_reader(struct hub *hub, struct client *client)
{
    int slot = 1;
    while (slot < SLOTS && hub->readers[slot])
        slot++;
    struct notice answer = {.kind = slot < SLOTS ? NOTICE_WELCOME : NOTICE_FULL, .count = slot};
    if (!wire_send(client->socket, answer, NULL, -1) || slot == SLOTS) {
        hub->totals.refused++;
        return false;
    }
    hub->readers[client->slot = slot] = client;
    hub->totals.writers--;
    hub->totals.readers++;
    for (struct feed *feed = hub->feeds; feed; feed = feed->next) {
        attach(feed, slot);
        announce(hub, feed);
    }
    return true;
}

static void remove_client(struct hub *hub, struct client *client)
{
    for (struct feed *feed = hub->feeds; feed; feed = feed->next) {
        feed->writer = feed->writer == client ? NULL : feed->writer;
        if (client->slot) {
            feed->cursor.ring->attached &= ~(1ULL << client->slot);
            feed->unannounced &= ~(1ULL << client->slot);
        }
    }
    struct client **link = &hub->clients;
    while (*link != client)
        link = &(*link)->next;
    *link = client->next;
    hub->readers[client->slot] = NULL;
    --*(client->slot ? &hub->totals.readers : &hub->totals.writers);
    close(client->socket);
    free(client);
}

static void hear_client(struct hub *hub, struct client *client)
{
    struct notice notice;
    int file, result = wire_receive(client->socket, &notice, &hub->chunk, &file);
    if (result > 0 && notice.kind == NOTICE_RING)
        take_ring(hub, client, &notice, file);
    else if (result > 0 && file >= 0)
        close(file);
    if (result > 0 && notice.kind == NOTICE_BATCH)
        take_batch(hub, &notice);
    if (result > 0 && notice.kind == NOTICE_MISSED)
        hub->totals.missed_by_readers += notice.count;
    bool asks = result > 0 && notice.kind == NOTICE_READER && !client->slot;
    if (result < 0 || (asks && !admit_reader(hub, client)))
        remove_client(hub, client);
}

static void accept_client(struct hub *hub)
{
    int socket = accept4(hub->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0)
        return;
    bool has_room = hub->totals.writers + hub->totals.readers < MOST_CLIENTS;
    struct client *client = has_room ? calloc(1, sizeof *client) : NULL;
    if (!client || !watch(hub, socket, client)) {
        hub->totals.refused++;
        free(client);
        close(socket);
        return;
    }
    *client = (struct client){.next = hub->clients, .socket = socket};
    hub->clients = client;
    hub->totals.writers++;
}

/* One notice, so that our own rings are read as fast as they are filled. False if there was none.
 */
static bool serve(struct hub *hub)
{
    struct epoll_event event;
    if (epoll_wait(hub->poller, &event, 1, 0) < 1)
        return false;
    if (event.data.ptr)
        hear_client(hub, event.data.ptr);
    else
        accept_client(hub);
    return true;
}

static void tell_of_losses(struct hub *hub)
{
    for (int slot = 1; slot < SLOTS; slot++) {
        struct client *reader = hub->readers[slot];
        if (!reader || !reader->missed_unseen)
            continue;
        struct notice notice = {.kind = NOTICE_MISSED, .count = reader->missed_unseen};
        if (wire_send(reader->socket, notice, NULL, -1))
            reader->missed_unseen = 0;
    }
}

static void unpack_record(const struct record *record, struct report_batch *batch)
{
    if (record->kind == RECORD_LINE) {
        u8 *line = batch->text + batch->text_size;
        size_t size = record->size - (record->size && record->content[record->size - 1] == '\n');
        for (size_t at = 0; at < size; at++) /* or one report could pose as several */
            line[at] = record->content[at] == '\n' ? ' ' : record->content[at];
        line[size] = '\n';
        batch->text_size += size + 1;
        return;
    }
    struct failure *failure = batch->failures + batch->addresses++;
    failure->count = 1;
    failure->host.length = 128;
    if (record->kind == RECORD_IPV4)
        set_ipv4(&failure->host, record->content);
    else
        memcpy(failure->host.address, record->content, 16);
}

static void unpack(struct hub *hub, struct feed *feed, struct report_batch *batch)
{
    u32 now = time(NULL);
    memcpy(batch->channel, feed->notice.channel, sizeof batch->channel);
    batch->addresses = batch->text_size = 0;
    for (const struct record *record; (record = chunk_next(&hub->chunk));) {
        bool is_stale = (int32_t)(now - record->time) > STALE_SECONDS;
        ++*(is_stale ? &hub->losses.missed : &hub->totals.received);
        if (!is_stale)
            unpack_record(record, batch);
    }
}

/* Goes on to the end of the list of rings. */
static bool take_from_next(struct hub *hub, struct report_batch *batch)
{
    for (struct feed *feed; (feed = *hub->turn);) {
        announce(hub, feed);
        bool found = ring_fetch(&feed->cursor, &hub->chunk, &hub->losses);
        if (found)
            unpack(hub, feed, batch);
        if (!found && !feed->writer && !feed->is_own)
            remove_feed(hub, hub->turn);
        else
            hub->turn = &feed->next;
        if (found)
            return true;
    }
    return false;
}

EXPORTED bool hub_take(struct hub *hub, struct report_batch *batch)
{
    bool found = take_from_next(hub, batch);
    for (int turn = 0; !found && turn < NOTICES_A_TURN; turn++) {
        bool heard = serve(hub);
        hub->turn = &hub->feeds;
        found = take_from_next(hub, batch);
        if (!heard)
            break;
    }
    tell_of_losses(hub);
    hub->totals.missed = hub->losses.missed;
    hub->totals.damaged = hub->losses.damaged;
    hub->last_busy = found ? monotonic_milliseconds() : hub->last_busy;
    return found;
}

static bool has_news(struct hub *hub)
{
    struct feed *feed = hub->feeds;
    while (feed && !ring_has_news(&feed->cursor))
        feed = feed->next;
    return feed;
}

/*
 * Returns true as soon as `other` is readable or there is something to take. Writers to shared
 * memory make no call that could wake us, so their rings are polled.
 */
EXPORTED bool hub_wait(struct hub *hub, int other, u64 milliseconds)
{
    struct pollfd ends[] = {{hub->poller, POLLIN, 0}, {other, POLLIN, 0}};
    for (u64 now = monotonic_milliseconds(), end = now + milliseconds; !has_news(hub);) {
        bool is_busy = now < hub->last_busy + BUSY_MILLISECONDS;
        struct timespec pause = {0, is_busy ? BUSY_POLL_NANOSECONDS : IDLE_POLL_NANOSECONDS};
        if (hub->totals.rings == hub->own_feeds || now >= end)
            pause = (struct timespec){(end - now) / 1000, (end - now) % 1000 * 1000000};
        if (ppoll(ends, 2, &pause, NULL) > 0)
            return true;
        if ((now = monotonic_milliseconds()) >= end)
            return false;
    }
    return true;
}

/* Writers keep what they can no longer send, and what they have sent can still be taken. */
EXPORTED void hub_stop_receiving(struct hub *hub)
{
    epoll_ctl(hub->poller, EPOLL_CTL_DEL, hub->listener, NULL);
    for (struct client *client = hub->clients; client; client = client->next)
        if (!client->feeds && !client->slot)
            shutdown(client->socket, SHUT_RD);
}
