/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "ring.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

enum { PATIENCE_MILLISECONDS = 1000, TMPFS_MAGIC = 0x01021994 };

uint64_t monotonic_milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000ULL + now.tv_nsec / 1000000;
}

void sleep_microseconds(long microseconds)
{
    nanosleep(&(struct timespec){0, microseconds * 1000}, NULL);
}

/* A file that could shrink would let its owner crash every reader. */
struct ring *ring_map(int file)
{
    struct stat status;
    struct statfs filesystem;
    int seals = fcntl(file, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(file, &filesystem) ||
        filesystem.f_type != TMPFS_MAGIC || fstat(file, &status) ||
        status.st_size != sizeof(struct ring)) {
        errno = EPROTO;
        return NULL;
    }
    void *ring = mmap(NULL, sizeof(struct ring), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    return ring == MAP_FAILED ? NULL : ring;
}

struct ring *ring_create(int *file)
{
    struct ring *ring = NULL;
    *file = memfd_create("ebph-reports", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*file >= 0 && !ftruncate(*file, sizeof *ring) &&
        !fcntl(*file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        ring = ring_map(*file);
    if (!ring && *file >= 0)
        close(*file);
    return ring;
}

void ring_unmap(struct ring *ring)
{
    munmap(ring, sizeof *ring);
}

static size_t record_size(size_t content)
{
    return (sizeof(struct record) + content + 3) & ~(size_t)3;
}

/* One block early, since filling this one moves the head into the next. */
static void wait_for_reader(struct pen *pen, int slot)
{
    uint64_t deadline = 0, seen = 0;
    while (pen->ring->attached >> slot & 1) {
        uint64_t position = pen->ring->places[slot].position;
        if (position / BLOCK + BLOCKS > pen->head / BLOCK + 1 ||
            pen->stuck_at[slot] == position + 1)
            return;
        if (!deadline || position != seen)
            deadline = monotonic_milliseconds() + PATIENCE_MILLISECONDS;
        else if (monotonic_milliseconds() > deadline)
            pen->stuck_at[slot] = position + 1;
        seen = position;
        sleep_microseconds(100);
    }
}

static void enter_block(struct pen *pen)
{
    for (int slot = 0; pen->waits && slot < SLOTS; slot++)
        wait_for_reader(pen, slot);
    /* Readers must see that the block is taken before they can see it change. */
    pen->ring->head = pen->head;
    atomic_thread_fence(memory_order_seq_cst);
}

static struct record *record_at(struct pen *pen)
{
    return (struct record *)(pen->ring->blocks + pen->head % sizeof pen->ring->blocks);
}

void ring_append(struct pen *pen, unsigned kind, uint32_t time, const void *content, size_t size)
{
    size_t room = BLOCK - pen->head % BLOCK;
    if (record_size(size) > room) {
        if (room >= sizeof(struct record))
            *record_at(pen) = (struct record){.kind = RECORD_END_OF_BLOCK};
        pen->head += room;
    }
    if (pen->head % BLOCK == 0)
        enter_block(pen);
    struct record *record = record_at(pen);
    *record = (struct record){pen->sequence++, time, kind, size};
    memcpy(record->content, content, size);
    pen->head += record_size(size);
    atomic_store_explicit(&pen->ring->head, pen->head, memory_order_release);
}

static bool is_sensible(const struct record *record)
{
    if (record->kind == RECORD_LINE)
        return record->size <= EBPH_LONGEST_LINE;
    return (record->kind == RECORD_IPV4 && record->size == 4) ||
           (record->kind == RECORD_IPV6 && record->size == 16);
}

const struct record *chunk_next(struct chunk *chunk)
{
    const struct record *record = (const struct record *)(chunk->bytes + chunk->at);
    size_t left = chunk->size - chunk->at;
    if (left < sizeof *record || !is_sensible(record) || record_size(record->size) > left)
        return NULL;
    chunk->at += record_size(record->size);
    return record;
}

bool ring_has_news(const struct cursor *cursor)
{
    return cursor->ring->head != cursor->position;
}

static bool is_overtaken(const struct cursor *cursor, uint64_t head)
{
    return head / BLOCK - cursor->position / BLOCK >= BLOCKS;
}

/* Cuts the chunk down to its good records, and notes what is missing before them. */
static void check_chunk(struct cursor *cursor, struct chunk *chunk, struct losses *losses)
{
    const struct record *record;
    while ((record = chunk_next(chunk))) {
        int32_t gap = record->sequence - cursor->sequence;
        losses->missed += gap > 0 ? gap : 0;
        cursor->sequence = record->sequence + 1;
    }
    record = (const struct record *)(chunk->bytes + chunk->at);
    if (chunk->size - chunk->at >= sizeof *record && record->kind != RECORD_END_OF_BLOCK)
        losses->damaged++;
    chunk->size = chunk->at;
    chunk->at = 0;
}

static void copy_chunk(struct cursor *cursor, struct chunk *chunk, struct losses *losses)
{
    struct ring *ring = cursor->ring;
    uint64_t head = ring->head;
    if (head < cursor->position) {
        losses->damaged++;
        cursor->position = head;
    }
    if (is_overtaken(cursor, head))
        cursor->position = (head / BLOCK - BLOCKS / 2) * BLOCK;
    size_t size = BLOCK - cursor->position % BLOCK;
    size = head - cursor->position < size ? head - cursor->position : size;
    memcpy(chunk->bytes, ring->blocks + cursor->position % sizeof ring->blocks, size);
    atomic_thread_fence(memory_order_acquire);
    if (is_overtaken(cursor, ring->head))
        return;
    cursor->position += size;
    chunk->size = size;
    check_chunk(cursor, chunk, losses);
}

bool ring_fetch(struct cursor *cursor, struct chunk *chunk, struct losses *losses)
{
    chunk->size = chunk->at = 0;
    for (int tries = 0; tries < 3 && !chunk->size && ring_has_news(cursor); tries++) {
        copy_chunk(cursor, chunk, losses);
        if (cursor->slot >= 0) {
            cursor->ring->places[cursor->slot].sequence = cursor->sequence;
            cursor->ring->places[cursor->slot].position = cursor->position;
        }
    }
    return chunk->size;
}
