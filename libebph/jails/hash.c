/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include <sys/random.h>

#include "jails.h"

static u64 key[3] = {0x243f6a8885a308d3, 0x13198a2e03707345, 0xa4093822299f31d1};

__attribute__((constructor)) static void choose_key(void)
{
    if (getrandom(key, sizeof key, GRND_INSECURE) == sizeof key) {
        key[1] |= 1;
        key[2] |= 1;
    }
}

u64 hash_bytes(const void *bytes, size_t size)
{
    u64 hash = key[0] + size;
    for (size_t at = 0; at < size; at += 8) {
        u64 word = 0;
        if (size - at >= 8)
            memcpy(&word, (const char *)bytes + at, 8);
        else
            memcpy(&word, (const char *)bytes + at, size - at);
        hash = (hash ^ word) * key[1];
        hash = (hash ^ hash >> 32) * key[2];
        hash ^= hash >> 29;
    }
    return hash;
}
