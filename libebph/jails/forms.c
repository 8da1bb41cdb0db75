/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "forms.h"

#include "dates.h"

enum { DOCKER_PIECE = 16384 };

/*
 * The program that a message is from, which goes before it as syslog would put it. Only the
 * outermost envelope that names one is believed. Its parts and the message are thus separate pieces
 * of the line, and a form is never more than a few bytes longer than that.
 */
struct sender {
    struct text header, host, program, pid;
};

static void note_sender(struct sender *sender, struct sender named)
{
    if (!sender->header.size && !sender->program.size)
        *sender = named;
}

static size_t ending_size(struct text text)
{
    /* A no-break space, and what rsyslog makes of control characters. */
    static const char *const endings[] = {"\xc2\xa0", "#011", "#012", "#015", "#000"};
    char last = text.size ? text.start[text.size - 1] : 'x';
    if (last == ' ' || !last || (last >= '\t' && last <= '\r'))
        return 1;
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        size_t size = i ? 4 : 2;
        if (text.size >= size && !memcmp(text.start + text.size - size, endings[i], size))
            return size;
    }
    return 0;
}

struct text trimmed(struct text text)
{
    if (text.size >= 3 && !memcmp(text.start, "\xef\xbb\xbf", 3))
        text = (struct text){text.start + 3, text.size - 3};
    for (size_t size; (size = ending_size(text));)
        text.size -= size;
    return text;
}

bool is_ascii_text(struct text text)
{
    u64 every = 0;
    size_t at = 0;
    for (u64 word; at + 8 <= text.size; at += 8, every |= word)
        memcpy(&word, text.start + at, 8);
    while (at < text.size)
        every |= (u8)text.start[at++];
    return !(every & 0x8080808080808080);
}

static size_t put(char *buffer, size_t size, const char *before, struct text text,
                  const char *after)
{
    char *end = mempcpy(buffer + size, before, strlen(before));
    end = text.size ? mempcpy(end, text.start, text.size) : end;
    return (char *)mempcpy(end, after, strlen(after)) - buffer;
}

static size_t write_sender(const struct sender *sender, char *buffer)
{
    if (!sender->program.size)
        return put(buffer, 0, "", sender->header, "");
    size_t size = put(buffer, 0, sender->host.size ? "" : "-", sender->host, " ");
    size = put(buffer, size, "", sender->program, sender->pid.size ? "" : ": ");
    return sender->pid.size ? put(buffer, size, "[", sender->pid, "]: ") : size;
}

static void note_time(struct forms *forms, const struct fields *fields,
                      const struct envelope_reader *reader)
{
    if (!forms->time)
        forms->time = date_of(fields, reader->zone, reader->now);
}

static void note_fields(struct forms *forms, const struct text *values)
{
    size_t size = 0;
    for (u32 i = 0; i < forms->field_count; i++) {
        if (!values[i].start || size + values[i].size >= LONGEST_LINE)
            return;
        size += json_unescape(values[i], forms->field_buffer + size);
        forms->field_buffer[size++] = '\n';
    }
    forms->fields = (struct text){forms->field_buffer, size};
}

/* Adds a form, and returns the place for its message. */
static char *begin_form(struct forms *forms, const struct sender *sender)
{
    char *buffer = forms->buffers[forms->count - 1];
    forms->of[forms->count] = (struct text){buffer, write_sender(sender, buffer)};
    return buffer + forms->of[forms->count++].size;
}

static struct text end_form(struct forms *forms, struct text message)
{
    struct text *form = &forms->of[forms->count - 1];
    *form = trimmed((struct text){form->start, form->size + message.size});
    return trimmed(message);
}

/* This and the next add a form for what is inside, and return what may be opened further. */
static struct text open_record(struct forms *forms, struct text record, struct sender *sender,
                               const struct envelope_reader *reader)
{
    struct text of[JSON_SLOTS];
    struct fields date = {0};
    if (!json_pick(record, &forms->names, of)) {
        forms->is_broken = forms->count == 1 && record.size > 1 && record.start[1] == '"';
        return (struct text){0};
    }
    struct text stamp = of[SLOT_TIME], program = of[SLOT_PROGRAM];
    struct text message = of[SLOT_OUTPUT].size ? of[SLOT_OUTPUT] : of[SLOT_MESSAGE];
    if (stamp.size && pattern_search(reader->stamp, stamp, is_ascii_text(stamp), &date))
        note_time(forms, &date, reader);
    if (!forms->fields.size)
        note_fields(forms, of + SLOT_FIELDS);
    if (!message.size)
        return (struct text){0};
    program.size -= program.size && program.start[program.size - 1] == ':';
    note_sender(sender, (struct sender){{0}, of[SLOT_HOST], program, of[SLOT_PID]});
    forms->is_continued |=
        message.size >= DOCKER_PIECE && memcmp(message.start + message.size - 2, "\\n", 2);
    char *place = begin_form(forms, sender);
    message = end_form(forms, (struct text){place, json_unescape(message, place)});
    return of[SLOT_OUTPUT].size ? message : (struct text){0};
}

static struct text open_envelope(struct forms *forms, struct text line, struct sender *sender,
                                 const struct envelope_reader *reader)
{
    struct fields found = {0};
    if (!pattern_search(reader->envelope, line, is_ascii_text(line), &found))
        return (struct text){0};
    const struct text *of = found.of;
    struct text rest = trimmed(of[FIELD_REST]);
    note_time(forms, &found, reader);
    forms->is_continued |= of[FIELD_PARTIAL].size > 0;
    note_sender(sender, (struct sender){of[FIELD_HEADER], of[FIELD_HOST], of[FIELD_PROGRAM],
                                        of[FIELD_PID]});
    if (rest.size && rest.start[0] == '{')
        return forms->of[forms->count++] = rest;
    char *place = begin_form(forms, sender);
    return end_form(forms, (struct text){place, put(place, 0, "", rest, "")});
}

void find_forms(struct forms *forms, struct text line, const struct envelope_reader *reader)
{
    struct sender sender = {0};
    bool is_continuation = forms->is_continued;
    forms->is_continued = forms->is_broken = false;
    forms->time = forms->fields.size = 0;
    forms->of[0] = line = trimmed(line);
    forms->count = 1;
    while (line.size && forms->count <= MOST_ENVELOPES) {
        line = (line.start[0] == '{' ? open_record : open_envelope)(forms, line, &sender, reader);
        /* The rest of a long message starts wherever its writer, perhaps a client, has chosen. */
        if (is_continuation) {
            forms->count = 1;
            return;
        }
    }
}
