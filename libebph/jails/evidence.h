/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The lines behind each address's failures: chains in a ring, where the oldest fall away. */
#ifndef EBPH_EVIDENCE_H
#define EBPH_EVIDENCE_H

#include "jails.h"

enum { EVIDENCE_BYTES = 16 << 20, LONGEST_EVIDENCE = 500, MOST_EVIDENCE = 10 };
enum { EVIDENCE_ROOM = MOST_EVIDENCE * (LONGEST_EVIDENCE + 1) };

struct evidence {
    u64 end;
    char bytes[EVIDENCE_BYTES];
};

/* Returns the new end of the chain. An empty chain is 0. */
u64 evidence_add(struct evidence *evidence, u64 chain, u64 time, struct text line);
/* Writes the lines from `since` on, oldest first, and returns their size. */
size_t evidence_write(const struct evidence *evidence, u64 chain, u64 since, char *output);

#endif
