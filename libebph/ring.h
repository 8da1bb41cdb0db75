/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A ring of reports, with one writer and several readers, none of whom trusts its contents.
 * Writers outlive upgrades, so a change here needs a new WIRE_VERSION.
 *
 * Positions only grow. No record spans two blocks, so a reader that was overtaken can go on at the
 * start of any block.
 */
#ifndef EBPH_RING_H
#define EBPH_RING_H

#include <stdatomic.h>
#include <stdbool.h>

#include "libebph.h"

enum { BLOCK = 1 << 16, BLOCKS = 64, SLOTS = 1 + EBPH_MOST_READERS, DAEMON_SLOT = 0 };
enum record_kind { RECORD_IPV4 = 0x7e04, RECORD_IPV6, RECORD_LINE, RECORD_END_OF_BLOCK };

struct record {
    uint32_t sequence;
    uint32_t time; /* seconds since 1970 */
    uint16_t kind;
    uint16_t size;
    unsigned char content[];
};

struct place {
    _Alignas(64) _Atomic uint64_t position;
    _Atomic uint32_t sequence;
};

struct ring {
    _Atomic uint64_t head;
    _Alignas(64) _Atomic uint64_t attached; /* a bit for each slot that has a reader */
    _Atomic uint32_t is_abandoned;
    struct place places[SLOTS];
    _Alignas(4096) unsigned char blocks[BLOCKS * BLOCK];
};

struct pen {
    struct ring *ring;
    uint64_t head;
    uint32_t sequence;
    bool waits;
    uint64_t stuck_at[SLOTS]; /* 1 + the position of a reader that we gave up waiting for */
};

struct cursor {
    struct ring *ring;
    int slot; /* or -1, to leave no trace */
    uint64_t position;
    uint32_t sequence;
};

/* A private copy of some whole records. */
struct chunk {
    size_t size, at;
    _Alignas(4) unsigned char bytes[BLOCK];
};

struct losses {
    uint64_t missed, damaged;
};

/* Returns the ring, and its descriptor in `file`. */
struct ring *ring_create(int *file);
struct ring *ring_map(int file);
void ring_unmap(struct ring *ring);

void ring_append(struct pen *pen, unsigned kind, uint32_t time, const void *content, size_t size);

bool ring_has_news(const struct cursor *cursor);
bool ring_fetch(struct cursor *cursor, struct chunk *chunk, struct losses *losses);

/* NULL at the end of the chunk, or at a record that makes no sense. */
const struct record *chunk_next(struct chunk *chunk);

uint64_t monotonic_milliseconds(void);
void sleep_microseconds(long microseconds);

#endif
