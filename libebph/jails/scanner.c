/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finding the failures in lines of a log. */
#include <stdlib.h>

#include "dates.h"
#include "forms.h"
#include "sessions.h"

enum { HINT_BITS = 12, MOST_REPEATS = 1000000, LARGEST_WINDOW = 2 * LONGEST_LINE };
enum { LONG_MESSAGE = 4096 }; /* a container runtime may have cut such a one in two */

struct scanner {
    struct scan_totals totals; /* first, for Python to read */
    int zone;
    u32 joined_lines;
    struct pattern **patterns[ROLES];
    u32 counts[ROLES];
    /* A bit for each failure pattern, by its number modulo 64: see `candidates`. */
    u64 unhinted, hints[1 << HINT_BITS][2];

    const char *text;
    size_t at;
    struct failure *failures;
    u32 found;
    u64 now, last_date;
    bool has_dates;

    /* The latest lines, without their dates, each with a newline. */
    char window[LARGEST_WINDOW + 1], content[LARGEST_WINDOW + 2];
    size_t window_size;
    bool is_ascii;
    struct session sessions[SESSIONS];
    char line[LONGEST_LINE]; /* as it came, but valid, for as long as it has other forms */
    struct forms forms;
};

EXPORTED struct scanner *scanner_new(u32 joined_lines, int zone)
{
    struct scanner *scanner = calloc(1, sizeof *scanner);
    if (scanner) {
        scanner->joined_lines = joined_lines;
        scanner->zone = zone;
    }
    return scanner;
}

EXPORTED void scanner_free(struct scanner *scanner)
{
    for (int role = 0; role < ROLES; role++) {
        for (u32 i = 0; i < scanner->counts[role]; i++)
            pattern_free(scanner->patterns[role][i]);
        free(scanner->patterns[role]);
    }
    free(scanner);
}

static u32 hint_slot(const char *four_bytes)
{
    u32 bytes;
    memcpy(&bytes, four_bytes, sizeof bytes);
    return (bytes | 0x20202020) * 0x9e3779b1 >> (32 - HINT_BITS);
}

/* `hints` has, for each text of which a match must hold one, its first and its last four bytes. */
EXPORTED bool scanner_add(struct scanner *scanner, u32 role, const char *source, const char *hints,
                          size_t hints_size, char *error, size_t room)
{
    bool multiline = scanner->joined_lines > 1 && role >= ROLE_PREFIX && role <= ROLE_IGNORE;
    struct pattern *pattern = pattern_compile(source, multiline, error, room);
    if (!pattern)
        return false;
    u32 number = scanner->counts[role]++;
    scanner->patterns[role] = realloc(scanner->patterns[role], (number + 1) * sizeof pattern);
    if (!scanner->patterns[role])
        abort();
    scanner->patterns[role][number] = pattern;
    if (role != ROLE_FAILURE)
        return true;
    scanner->unhinted |= (u64)!hints_size << number % 64;
    for (size_t at = 0; at < hints_size; at += 4)
        scanner->hints[hint_slot(hints + at)][at / 4 % 2] |= 1ULL << number % 64;
    return true;
}

/* Returns false if the name is too long, or one too many. */
EXPORTED bool scanner_add_name(struct scanner *scanner, u32 slot, const char *name)
{
    struct forms *forms = &scanner->forms;
    size_t size = strlen(name);
    if (slot >= JSON_SLOTS || size > LONGEST_JSON_NAME || forms->names.count == MOST_JSON_NAMES)
        return false;
    forms->names.of[forms->names.count].slot = slot;
    forms->names.of[forms->names.count].size = size;
    memcpy(forms->names.of[forms->names.count++].text, name, size);
    if (slot >= SLOT_FIELDS + forms->field_count)
        forms->field_count = slot - SLOT_FIELDS + 1;
    return true;
}

/* The prefilter: one pass that rules out nearly every pattern for nearly every line. */
static u64 candidates(struct scanner *scanner, struct text text)
{
    u64 starts = 0, ends = 0;
    for (size_t at = 0; at + 4 <= text.size; at++) {
        u64 *hints = scanner->hints[hint_slot(text.start + at)];
        starts |= hints[0];
        ends |= hints[1];
    }
    return (starts & ends) | scanner->unhinted;
}

static size_t character_size(const u8 *at, size_t left)
{
    size_t size = *at < 0xc2 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : *at < 0xf5 ? 4 : 0;
    if (!size || size > left)
        return 0;
    u8 least = *at == 0xe0 ? 0xa0 : *at == 0xf0 ? 0x90 : 0x80;
    u8 most = *at == 0xed ? 0x9f : *at == 0xf4 ? 0x8f : 0xbf;
    for (size_t i = 1; i < size; i++, least = 0x80, most = 0xbf)
        if (at[i] < least || at[i] > most)
            return 0;
    return size;
}

/* Makes a question mark of each byte that is not UTF-8. Returns whether there was none. */
static bool make_valid(u8 *line, size_t size)
{
    bool is_valid = true;
    for (size_t at = 0; at < size;) {
        size_t length = line[at] < 0x80 ? 1 : character_size(line + at, size - at);
        if (!length) {
            line[at] = '?';
            is_valid = false;
        }
        at += length ? length : 1;
    }
    return is_valid;
}

static bool search(struct scanner *scanner, enum pattern_role role, struct text text,
                   struct fields *fields)
{
    for (u32 i = 0; i < scanner->counts[role]; i++)
        if (pattern_search(scanner->patterns[role][i], text, scanner->is_ascii, fields))
            return true;
    return false;
}

static void cut(struct text *line, const char *from, const char *to)
{
    memmove((char *)from, to, line->start + line->size - to);
    line->size -= to - from;
}

/* Returns its time, or 0. */
static u64 cut_date(struct scanner *scanner, struct text *line)
{
    struct fields fields = {0};
    if (!search(scanner, ROLE_DATE, *line, &fields))
        return 0;
    struct text date = fields.of[FIELD_CUT];
    u64 time = date_of(&fields, scanner->zone, scanner->now);
    if (date.size)
        cut(line, date.start, date.start + date.size);
    return time;
}

/* Unwraps syslog's "message repeated N times: [ ... ]", and returns N. */
static u32 cut_repetition(struct scanner *scanner, struct text *line)
{
    if (!line->size || line->start[line->size - 1] != ']')
        return 1;
    struct fields fields = {0};
    if (!search(scanner, ROLE_REPEATED, *line, &fields))
        return 1;
    u64 times = number_in(fields.of[FIELD_TIMES]);
    line->size--;
    cut(line, fields.of[FIELD_CUT].start, fields.of[FIELD_CUT].start + fields.of[FIELD_CUT].size);
    line->size = trimmed(*line).size;
    return times < MOST_REPEATS ? times : MOST_REPEATS;
}

static void make_room(struct scanner *scanner, size_t size)
{
    size_t start = scanner->window_size;
    for (u32 kept = 1; start && kept < scanner->joined_lines; kept++) {
        char *newline = memrchr(scanner->window, '\n', start - 1);
        size_t earlier = newline ? newline + 1 - scanner->window : 0;
        if (scanner->window_size - earlier + size >= LARGEST_WINDOW)
            break;
        start = earlier;
    }
    scanner->window_size -= start;
    memmove(scanner->window, scanner->window + start, scanner->window_size);
    scanner->is_ascii |= !scanner->window_size;
}

/* The lines of a match are not used again, but those that it skipped may be. */
static void drop_matched_lines(struct scanner *scanner, struct pattern *pattern, struct text match)
{
    size_t from = match.start - scanner->window, to = from + match.size, kept = 0;
    for (size_t start = 0, end; start < scanner->window_size; start = end) {
        end = (char *)memchr(scanner->window + start, '\n', scanner->window_size - start) + 1 -
              scanner->window;
        if (end <= from + 1 || start >= to || pattern_skipped(pattern, start)) {
            memmove(scanner->window + kept, scanner->window + start, end - start);
            kept += end - start;
        }
    }
    scanner->window_size = kept;
}

static bool is_ignored_in_any_form(struct scanner *scanner)
{
    for (u32 form = 0; form < scanner->forms.count; form++)
        for (u32 i = 0; i < scanner->counts[ROLE_IGNORE]; i++)
            if (pattern_search(scanner->patterns[ROLE_IGNORE][i], scanner->forms.of[form], false,
                               NULL))
                return true;
    return false;
}

/* With no key, since it is saved. */
static u32 digest_of(const void *bytes, size_t size, u64 hash)
{
    for (size_t at = 0; at < size; at += 8) {
        u64 word = 0;
        memcpy(&word, (const char *)bytes + at, size - at < 8 ? size - at : 8);
        hash = (hash ^ hash >> 32 ^ word) * 0x9e3779b97f4a7c15;
    }
    return hash >> 32;
}

static void judge_match(struct scanner *scanner, struct fields *fields, struct failure *failure,
                        struct text content)
{
    struct text all = {scanner->window, scanner->window_size}, line = scanner->forms.of[0];
    bool is_joined = scanner->joined_lines > 1;
    if (search(scanner, ROLE_IGNORE, is_joined ? fields->of[FIELD_WHOLE] : all, NULL) ||
        (content.start != all.start && search(scanner, ROLE_IGNORE, content, NULL)) ||
        (scanner->forms.count > 1 && is_ignored_in_any_form(scanner))) {
        scanner->totals.ignored_lines++;
    } else if (is_failure(scanner->sessions, fields, failure->time ? failure->time : scanner->now,
                          &failure->host)) {
        u64 event = digest_of(failure->host.address, sizeof failure->host.address, failure->time);
        failure->digest = event << 32 | digest_of(line.start, line.size, line.size);
        scanner->found += failure->count > 0;
    }
}

/* `possible` is what the prefilter has left. Returns whether a pattern matched. */
static bool match_window(struct scanner *scanner, struct failure *failure, u64 possible)
{
    struct text content = {scanner->window, scanner->window_size};
    if (!possible)
        return false;
    struct fields fields = {0};
    if (scanner->counts[ROLE_PREFIX] && !search(scanner, ROLE_PREFIX, content, &fields))
        return false;
    struct text inner = fields.of[FIELD_CONTENT];
    if (inner.size) {
        content = inner;
        /* Failure patterns may count on a newline at the end. */
        if (inner.start[inner.size - 1] != '\n') {
            memcpy(scanner->content, inner.start, inner.size);
            scanner->content[inner.size] = '\n';
            content = (struct text){scanner->content, inner.size + 1};
        }
    }
    for (u32 i = 0; i < scanner->counts[ROLE_FAILURE]; i++) {
        struct pattern *pattern = scanner->patterns[ROLE_FAILURE][i];
        if (!(possible >> i % 64 & 1) ||
            !pattern_search(pattern, content, scanner->is_ascii, &fields))
            continue;
        failure->pattern = i;
        judge_match(scanner, &fields, failure, content);
        if (inner.size || scanner->joined_lines == 1)
            scanner->window_size = 0;
        else
            drop_matched_lines(scanner, pattern, fields.of[FIELD_WHOLE]);
        return true;
    }
    return false;
}

static void match_fields(struct scanner *scanner, struct failure *failure)
{
    struct text values = scanner->forms.fields;
    struct fields fields = {0};
    scanner->is_ascii &= is_ascii_text(values);
    for (u32 i = 0; values.size && i < scanner->counts[ROLE_FIELDS]; i++) {
        if (pattern_search(scanner->patterns[ROLE_FIELDS][i], values, scanner->is_ascii, &fields)) {
            failure->pattern = scanner->counts[ROLE_FAILURE] + i;
            judge_match(scanner, &fields, failure, (struct text){scanner->window, 0});
            return;
        }
    }
}

/* Adds the line to the window, without its date. Returns its time, or 0. */
static u64 add_line(struct scanner *scanner, struct text line, bool has_date, u32 *times)
{
    char *start = scanner->window + scanner->window_size;
    line.start = memcpy(start, line.start, line.size);
    if (!is_ascii_text(line)) {
        scanner->is_ascii = false;
        scanner->totals.undecodable_lines += !make_valid((u8 *)start, line.size);
    }
    u64 time = has_date ? cut_date(scanner, &line) : 0;
    *times = cut_repetition(scanner, &line);
    start[line.size] = '\n';
    scanner->window_size += line.size + 1;
    return time;
}

static u64 candidates_in_window(struct scanner *scanner)
{
    return candidates(scanner, (struct text){scanner->window, scanner->window_size});
}

static void open_line(struct scanner *scanner, struct text line)
{
    struct envelope_reader reader = {scanner->patterns[ROLE_ENVELOPE][0],
                                     scanner->patterns[ROLE_STAMP][0], scanner->zone, scanner->now};
    line.start = memcpy(scanner->line, line.start, line.size);
    if (!scanner->is_ascii)
        make_valid((u8 *)scanner->line, line.size);
    find_forms(&scanner->forms, line, &reader);
    scanner->totals.broken_records += scanner->forms.is_broken;
}

/* A line with no date has that of the one before. */
static void set_time(struct scanner *scanner, struct failure *failure, u64 time)
{
    scanner->last_date = time ? time : scanner->last_date;
    failure->time = scanner->has_dates ? scanner->last_date : scanner->now;
}

/* Tries the line as it came, so that a pattern for that keeps working, and then its other forms. */
static u64 match_line(struct scanner *scanner, struct text line, struct failure *failure)
{
    struct forms *forms = &scanner->forms;
    size_t earlier_lines = scanner->window_size;
    u64 time = add_line(scanner, line, scanner->has_dates, &failure->count);
    u64 possible = candidates_in_window(scanner);
    /* Nearly every line ends here. Only JSON could hide a pattern's text from the prefilter. */
    if (time && !possible && !forms->is_continued && line.size < LONG_MESSAGE &&
        !memchr(line.start, '{', line.size)) {
        set_time(scanner, failure, time);
        return time;
    }
    open_line(scanner, line);
    time = forms->time ? forms->time : time;
    set_time(scanner, failure, time);
    if (match_window(scanner, failure, possible))
        return time;
    for (u32 form = forms->of[0].size == line.size; form < forms->count; form++) {
        scanner->window_size = earlier_lines;
        u64 inner = add_line(scanner, forms->of[form], form || scanner->has_dates, &failure->count);
        set_time(scanner, failure, time = time ? time : inner);
        if (match_window(scanner, failure, candidates_in_window(scanner)))
            return time;
    }
    match_fields(scanner, failure);
    return time;
}

static void scan_line(struct scanner *scanner, size_t at, size_t size)
{
    struct failure *failure = scanner->failures + scanner->found;
    make_room(scanner, size + FORM_BYTES - LONGEST_LINE);
    patterns_begin_line();
    failure->line = scanner->totals.lines;
    failure->text_at = at;
    failure->text_size = size;
    bool is_dated = match_line(scanner, (struct text){scanner->text + at, size}, failure);
    scanner->totals.dated_lines += scanner->has_dates && is_dated;
    scanner->totals.undated_lines += scanner->has_dates && !is_dated;
}

/*
 * Takes whole lines from `*at` on, until there is no room for more failures or its turn is over.
 * Returns how many it found. Lines without `has_dates` are all of the time `now`.
 */
EXPORTED u32 scanner_scan(struct scanner *scanner, const char *text, size_t size, size_t *at,
                          u64 now, bool has_dates, struct failure *failures)
{
    scanner->text = text;
    scanner->at = *at;
    scanner->failures = failures;
    scanner->found = 0;
    scanner->now = now;
    scanner->has_dates = has_dates;
    if (sigsetjmp(too_slow, false)) {
        scanner->totals.slow_lines++;
        scanner->window_size = 0;
        *at = scanner->at;
        return scanner->found;
    }
    int began = patterns_clock();
    while (scanner->at < size && scanner->found < MOST_FAILURES) {
        size_t start = scanner->at;
        const char *newline = memchr(text + start, '\n', size - start);
        size_t end = newline ? (size_t)(newline - text) : size;
        scanner->at = end + 1;
        scanner->totals.lines++;
        while (start < end && !text[start]) /* the hole that a truncation leaves */
            start++;
        while (end > start && text[end - 1] == '\r')
            end--;
        if (end - start >= LONGEST_LINE)
            scanner->totals.long_lines++;
        else
            scan_line(scanner, start, end - start);
        if (patterns_clock() != began)
            break;
    }
    *at = scanner->at;
    return scanner->found;
}
