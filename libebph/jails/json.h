/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Picking fields out of a line of JSON, in one pass and with no allocation. */
#ifndef EBPH_JSON_H
#define EBPH_JSON_H

#include "jails.h"

enum { LONGEST_JSON_NAME = 200, MOST_JSON_NAMES = 128 };

/* The fields that are wanted, as `outer.inner`. Of several for one slot, the earliest here wins. */
struct json_names {
    u32 count;
    struct {
        u32 slot, size;
        char text[LONGEST_JSON_NAME];
    } of[MOST_JSON_NAMES];
};

/* Fills the slots with values as they are written, but for quotes. An array gives its first. */
bool json_pick(struct text line, const struct json_names *names, struct text values[JSON_SLOTS]);

/*
 * Writes a value without its escapes, and returns its size, which is no greater. A line feed or a
 * NUL is dropped at the end, and elsewhere stays spelled out, or one value could pose as several.
 */
size_t json_unescape(struct text value, char *output);

#endif
