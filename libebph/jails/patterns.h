/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Regular expressions, by PCRE2 with its JIT. For one thread. */
#ifndef EBPH_PATTERNS_H
#define EBPH_PATTERNS_H

#include <setjmp.h>

#include "jails.h"

/* The named groups that mean something. */
enum field {
    FIELD_ADDRESS,
    FIELD_NAME,
    FIELD_PREFIX_LENGTH,
    FIELD_USER,
    FIELD_OTHER_USER,
    FIELD_SESSION,
    FIELD_FORGET,
    FIELD_GAINED,
    FIELD_NO_FAILURE,
    FIELD_CONTENT,
    FIELD_SKIPPED,
    FIELD_TIMES,
    FIELD_CUT,
    FIELD_YEAR,
    FIELD_MONTH,
    FIELD_DAY,
    FIELD_HOUR,
    FIELD_HALF_OF_DAY,
    FIELD_MINUTE,
    FIELD_SECOND,
    FIELD_ZONE,
    FIELD_EPOCH,
    FIELD_TAI,
    FIELD_HEADER,
    FIELD_HOST,
    FIELD_PROGRAM,
    FIELD_PID,
    FIELD_PARTIAL,
    FIELD_REST,
    FIELD_WHOLE,
    FIELDS
};

struct fields {
    struct text of[FIELDS];
};

struct pattern;

/* NULL with a message in `error`. */
struct pattern *pattern_compile(const char *source, bool multiline, char *error, size_t room);
void pattern_free(struct pattern *pattern);

/*
 * `subject` is valid UTF-8. A match sets the fields that it has, and leaves the others.
 * A search that takes too long does not return, but jumps to `too_slow`.
 */
bool pattern_search(struct pattern *pattern, struct text subject, bool is_ascii,
                    struct fields *fields);
/* After a match: whether that place of the subject lies in a <SKIPLINES>. */
bool pattern_skipped(struct pattern *pattern, size_t offset);

extern sigjmp_buf too_slow;
/* Gives the searches from now on their allowance of time. */
void patterns_begin_line(void);
/* Goes up by one for each few milliseconds that the thread has run. */
int patterns_clock(void);

#endif
