/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A reader beside ebphd. The hub hands it every ring, and it reads them by itself. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "wire.h"

enum { WELCOME_MILLISECONDS = 5000, ORPHAN_MILLISECONDS = 5000, POLL_MILLISECONDS = 1 };

struct source {
    struct source *next;
    struct cursor cursor;
    ino_t identity;
    char channel[EBPH_LONGEST_CHANNEL + 1];
};

struct ebph_reader {
    char *folder;
    int socket, slot;
    bool was_refused;
    uint64_t retry_at, orphans_end_at, missed_told;
    struct source *sources, **turn;
    struct losses losses;
    char channel[EBPH_LONGEST_CHANNEL + 1];
    struct chunk chunk;
};

static void add_source(struct ebph_reader *reader, const struct notice *notice, int file)
{
    struct stat status;
    if (fstat(file, &status))
        return;
    struct source *source = reader->sources;
    while (source && source->identity != status.st_ino)
        source = source->next;
    if (source) { /* from before the daemon restarted */
        source->cursor.slot = reader->slot;
        source->cursor.ring->places[reader->slot].position = source->cursor.position;
        return;
    }
    struct ring *ring = ring_map(file);
    if (ring && (source = malloc(sizeof *source))) {
        struct cursor cursor = {ring, reader->slot, notice->position, notice->sequence};
        *source = (struct source){reader->sources, cursor, status.st_ino, ""};
        strcpy(source->channel, notice->channel);
        reader->sources = source;
    } else if (ring) {
        ring_unmap(ring);
    }
}

static void disconnect(struct ebph_reader *reader)
{
    close(reader->socket);
    reader->socket = reader->slot = -1;
    for (struct source *source = reader->sources; source; source = source->next)
        source->cursor.slot = -1;
}

static void reconnect(struct ebph_reader *reader)
{
    reader->retry_at = monotonic_milliseconds() + RECONNECT_MILLISECONDS;
    reader->socket = wire_connect(reader->folder);
    if (reader->socket >= 0)
        wire_send(reader->socket, (struct notice){.kind = NOTICE_READER}, NULL, -1);
}

static void hear_hub(struct ebph_reader *reader)
{
    struct notice notice;
    int file, result;
    while ((result = wire_receive(reader->socket, &notice, NULL, &file)) > 0) {
        if (notice.kind == NOTICE_WELCOME && notice.count < SLOTS) {
            reader->slot = notice.count;
            reader->orphans_end_at = monotonic_milliseconds() + ORPHAN_MILLISECONDS;
        }
        if (notice.kind == NOTICE_RING && reader->slot >= 0)
            add_source(reader, &notice, file);
        if (notice.kind == NOTICE_MISSED)
            reader->losses.missed += notice.count;
        reader->was_refused |= notice.kind == NOTICE_FULL;
        if (file >= 0)
            close(file);
    }
    struct notice missed = {.kind = NOTICE_MISSED};
    missed.count = reader->losses.missed - reader->missed_told;
    if (result < 0)
        disconnect(reader);
    else if (missed.count && wire_send(reader->socket, missed, NULL, -1))
        reader->missed_told = reader->losses.missed;
}

struct ebph_reader *ebph_reader_open(const char *root)
{
    struct ebph_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return NULL;
    reader->socket = reader->slot = -1;
    reader->turn = &reader->sources;
    if ((reader->folder = wire_folder(root)))
        reconnect(reader);
    int error = reader->socket < 0 ? errno : ETIMEDOUT;
    uint64_t deadline = monotonic_milliseconds() + WELCOME_MILLISECONDS;
    while (reader->socket >= 0 && reader->slot < 0 && monotonic_milliseconds() < deadline) {
        poll(&(struct pollfd){reader->socket, POLLIN, 0}, 1, RECONNECT_MILLISECONDS);
        hear_hub(reader);
    }
    if (reader->slot >= 0)
        return reader;
    error = reader->was_refused ? EUSERS : error;
    ebph_reader_close(reader);
    errno = error;
    return NULL;
}

/* Its writer has gone, or did not come back to a new daemon. */
static bool is_finished(struct ebph_reader *reader, struct source *source)
{
    bool is_orphan = source->cursor.slot < 0 && reader->slot >= 0 &&
                     monotonic_milliseconds() > reader->orphans_end_at;
    return (source->cursor.ring->is_abandoned || is_orphan) && !ring_has_news(&source->cursor);
}

static void remove_source(struct source **link)
{
    struct source *source = *link;
    *link = source->next;
    ring_unmap(source->cursor.ring);
    free(source);
}

/* Goes on to the end of the list of rings. */
static bool fetch_from_next(struct ebph_reader *reader)
{
    for (struct source *source; (source = *reader->turn);) {
        if (is_finished(reader, source)) {
            remove_source(reader->turn);
            continue;
        }
        reader->turn = &source->next;
        if (ring_fetch(&source->cursor, &reader->chunk, &reader->losses)) {
            strcpy(reader->channel, source->channel);
            return true;
        }
    }
    return false;
}

static bool fetch(struct ebph_reader *reader)
{
    if (fetch_from_next(reader))
        return true;
    if (reader->socket < 0 && monotonic_milliseconds() >= reader->retry_at)
        reconnect(reader);
    if (reader->socket >= 0)
        hear_hub(reader);
    reader->turn = &reader->sources;
    return fetch_from_next(reader);
}

int ebph_read(struct ebph_reader *reader, struct ebph_report *report, int milliseconds)
{
    const struct record *record;
    uint64_t deadline = 0;
    while (!(record = chunk_next(&reader->chunk))) {
        if (fetch(reader))
            continue;
        deadline = deadline ? deadline : monotonic_milliseconds() + milliseconds;
        if (milliseconds >= 0 && monotonic_milliseconds() >= deadline)
            return 0;
        int pause = reader->sources ? POLL_MILLISECONDS : 10 * POLL_MILLISECONDS;
        if (poll(&(struct pollfd){reader->socket, POLLIN, 0}, 1, pause) < 0)
            return -1;
    }
    int family = record->kind == RECORD_LINE ? AF_UNSPEC : record->size == 4 ? AF_INET : AF_INET6;
    *report = (struct ebph_report){reader->channel, family, record->content, record->size};
    return 1;
}

uint64_t ebph_reader_missed(const struct ebph_reader *reader)
{
    return reader->losses.missed;
}

void ebph_reader_close(struct ebph_reader *reader)
{
    if (!reader)
        return;
    while (reader->sources)
        remove_source(&reader->sources);
    if (reader->socket >= 0)
        close(reader->socket);
    free(reader->folder);
    free(reader);
}
