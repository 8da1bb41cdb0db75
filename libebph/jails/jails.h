/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The hot loops of the jails, a private library that ebph/jails/native.py calls. */
#ifndef EBPH_JAILS_H
#define EBPH_JAILS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

#include "../../ebph/jails/records.h"

#define EXPORTED __attribute__((visibility("default")))

struct text {
    const char *start; /* NULL if there is none, which differs from an empty one */
    size_t size;
};

/* Keyed, so that nobody can choose what collides. */
u64 hash_bytes(const void *bytes, size_t size);

static inline void set_ipv4(struct host *host, const void *address)
{
    memcpy(host->address, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
    memcpy(host->address + 12, address, 4);
}

static inline bool is_ipv4(const u8 *address)
{
    return !memcmp(address, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
}

#endif
