/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The other forms in which a line is matched: trimmed, and out of each envelope that it is in. */
#ifndef EBPH_FORMS_H
#define EBPH_FORMS_H

#include "json.h"
#include "patterns.h"

enum { MOST_ENVELOPES = 3, FORM_BYTES = LONGEST_LINE + 64 };

struct forms {
    struct json_names names;
    u32 field_count;
    bool is_continued; /* the line before was only the start of a long message */

    struct text of[1 + MOST_ENVELOPES]; /* outermost first */
    u32 count;
    struct text fields; /* the values of the filter's JSON fields, each with a newline */
    bool is_broken;     /* it starts as a JSON record, and is none */
    u64 time;           /* by the outermost envelope that has one */
    char buffers[MOST_ENVELOPES][FORM_BYTES], field_buffer[FORM_BYTES];
};

/* What `find_forms` needs of the scanner. */
struct envelope_reader {
    struct pattern *envelope, *stamp;
    int zone;
    u64 now;
};

/* Without a byte-order mark before it, or white space after it. */
struct text trimmed(struct text text);
bool is_ascii_text(struct text text);

/* `line` is valid UTF-8, and must outlast the forms. */
void find_forms(struct forms *forms, struct text line, const struct envelope_reader *reader);

#endif
