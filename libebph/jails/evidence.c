/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "evidence.h"

struct link {
    u64 earlier, time, size;
    char line[];
};

u64 evidence_add(struct evidence *evidence, u64 chain, u64 time, struct text line)
{
    size_t size = line.size < LONGEST_EVIDENCE ? line.size : LONGEST_EVIDENCE;
    size_t needed = (sizeof(struct link) + size + 7) & ~(size_t)7;
    size_t room = EVIDENCE_BYTES - evidence->end % EVIDENCE_BYTES;
    u64 at = evidence->end + (needed > room ? room : 0);
    struct link *link = (struct link *)(evidence->bytes + at % EVIDENCE_BYTES);
    *link = (struct link){chain, time, size};
    memcpy(link->line, line.start, size);
    evidence->end = at + needed;
    return at + 1;
}

size_t evidence_write(const struct evidence *evidence, u64 chain, u64 since, char *output)
{
    const struct link *links[MOST_EVIDENCE];
    size_t count = 0, size = 0;
    while (chain && evidence->end - (chain - 1) <= EVIDENCE_BYTES && count < MOST_EVIDENCE) {
        links[count] = (const struct link *)(evidence->bytes + (chain - 1) % EVIDENCE_BYTES);
        chain = links[count]->earlier;
        if (links[count]->time < since)
            break;
        count++;
    }
    while (count--) {
        memcpy(output + size, links[count]->line, links[count]->size);
        size += links[count]->size;
        output[size++] = '\n';
    }
    return size;
}
