/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "json.h"

#include <ctype.h>
#include <stdlib.h>

enum { DEEPEST = 64 };

struct walk {
    const char *at, *end;
    const struct json_names *names;
    struct text *values;
    u32 ranks[JSON_SLOTS];
    char path[LONGEST_JSON_NAME];
};

static char peek(struct walk *walk)
{
    while (walk->at < walk->end && (*walk->at == ' ' || *walk->at == '\t' || *walk->at == '\r'))
        walk->at++;
    return walk->at < walk->end ? *walk->at : 0;
}

static bool take(struct walk *walk, char wanted)
{
    bool is_next = peek(walk) == wanted;
    walk->at += is_next;
    return is_next;
}

static bool take_string(struct walk *walk, struct text *inside)
{
    if (!take(walk, '"'))
        return false;
    const char *at = inside->start = walk->at;
    while (at < walk->end && *at != '"')
        at += *at == '\\' && at + 1 < walk->end ? 2 : 1;
    inside->size = at - inside->start;
    walk->at = at;
    return take(walk, '"');
}

static bool take_word(struct walk *walk, struct text *word)
{
    word->start = walk->at;
    while (walk->at < walk->end && (isalnum((u8)*walk->at) || memchr("+-.", *walk->at, 3)))
        walk->at++;
    word->size = walk->at - word->start;
    return word->size;
}

static void offer(struct walk *walk, size_t path_size, struct text value)
{
    for (u32 rank = 0; rank < walk->names->count; rank++) {
        u32 slot = walk->names->of[rank].slot;
        if (walk->names->of[rank].size == path_size &&
            (!walk->values[slot].start || rank < walk->ranks[slot]) &&
            !memcmp(walk->names->of[rank].text, walk->path, path_size)) {
            walk->values[slot] = value;
            walk->ranks[slot] = rank;
        }
    }
}

/* Returns the new size of the path. One that does not fit is longer than any name. */
static size_t extend_path(struct walk *walk, size_t size, struct text key)
{
    size_t start = size + (size > 0);
    if (start + key.size <= LONGEST_JSON_NAME) {
        if (size)
            walk->path[size] = '.';
        memcpy(walk->path + start, key.start, key.size);
    }
    return start + key.size;
}

static bool take_value(struct walk *walk, size_t path_size, int depth)
{
    struct text text;
    char first = peek(walk), last = first == '{' ? '}' : ']';
    if (first != '{' && first != '[') {
        if (!(first == '"' ? take_string : take_word)(walk, &text))
            return false;
        if (first != 'n') /* A null is no value. */
            offer(walk, path_size, text);
        return true;
    }
    walk->at++;
    if (take(walk, last))
        return true;
    do {
        if (depth == DEEPEST || (first == '{' && !(take_string(walk, &text) && take(walk, ':'))))
            return false;
        size_t inner = first == '{' ? extend_path(walk, path_size, text) : path_size;
        if (!take_value(walk, inner, depth + 1))
            return false;
    } while (take(walk, ','));
    return take(walk, last);
}

bool json_pick(struct text line, const struct json_names *names, struct text values[JSON_SLOTS])
{
    struct walk walk = {line.start, line.start + line.size, names, values, {0}, ""};
    memset(values, 0, JSON_SLOTS * sizeof *values);
    return peek(&walk) == '{' && take_value(&walk, 0, 0) && !peek(&walk);
}

/* Returns the number in a \uXXXX at that place, or -1. */
static long unit_at(const char *at, const char *end)
{
    char digits[5] = "";
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
        return -1;
    memcpy(digits, at + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static size_t write_character(long code, char *output)
{
    if (code == '\n' || !code) {
        memcpy(output, code ? "\\n" : "\\0", 2);
        return 2;
    }
    if (code >= 0xd800 && code < 0xe000)
        code = '?';
    size_t size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t at = size - 1; at; at--, code >>= 6)
        output[at] = 0x80 | (code & 0x3f);
    output[0] = code | (size > 1 ? 0xff00 >> size : 0);
    return size;
}

size_t json_unescape(struct text value, char *output)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *at = value.start, *end = at + value.size, *letter;
    size_t size = 0, kept = 0;
    bool has_ended = false;
    while (at < end) {
        long code = unit_at(at, end), low = code >> 10 == 0x36 ? unit_at(at + 6, end) : -1;
        if (code >= 0) {
            at += low >> 10 == 0x37 ? 12 : 6;
            code = low >> 10 == 0x37 ? 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff)) : code;
        } else if (*at == '\\' && at + 1 < end && (letter = memchr(letters, at[1], 8))) {
            code = meanings[letter - letters];
            at += 2;
        }
        if (code < 0)
            output[size++] = *at++;
        else
            size += write_character(code, output + size);
        has_ended = code == '\n' || !code || (has_ended && isspace((u8)output[size - 1]));
        kept = has_ended ? kept : size;
    }
    return kept;
}
