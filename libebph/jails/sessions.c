/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "sessions.h"

#include <arpa/inet.h>

#include "dates.h"

enum { SESSION_MILLISECONDS = 5 * 60 * 1000 };

static bool is_named(const struct host *host)
{
    return host->length || host->name[0];
}

/* What looks like an address but is none, such as 192.0.2.040, is kept as a name. */
static void read_host(const struct text *of, struct host *host)
{
    struct text text = of[FIELD_ADDRESS].size ? of[FIELD_ADDRESS] : of[FIELD_NAME];
    size_t size = text.size < sizeof host->name ? text.size : sizeof host->name - 1;
    u8 four[4];
    *host = (struct host){0};
    if (!size)
        return;
    memcpy(host->name, text.start, size);
    bool is_four = inet_pton(AF_INET, (char *)host->name, four) > 0;
    if (is_four)
        set_ipv4(host, four);
    else if (inet_pton(AF_INET6, (char *)host->name, host->address) <= 0)
        return;
    u64 length = number_in(of[FIELD_PREFIX_LENGTH]);
    length += length && is_four ? 96 : 0;
    host->length = length && length < 128 ? length : 128;
    host->name[0] = 0;
}

static struct session *find_session(struct session *sessions, struct text name, u64 time)
{
    u64 id = hash_bytes(name.start, name.size) | 1;
    struct session *ways = sessions + (id >> 8) % (SESSIONS / SESSION_WAYS) * SESSION_WAYS;
    struct session *chosen = ways;
    for (int way = 0; way < SESSION_WAYS && chosen->id != id; way++)
        if (ways[way].id == id || ways[way].last_seen < chosen->last_seen)
            chosen = ways + way;
    if (chosen->id != id || time > chosen->last_seen + SESSION_MILLISECONDS)
        *chosen = (struct session){.id = id};
    chosen->last_seen = time;
    return chosen;
}

static void note_user(struct session *session, struct text name)
{
    if (!name.size)
        return;
    u64 user = hash_bytes(name.start, name.size) | 1;
    session->has_other_users |= session->user && session->user != user;
    session->user = user;
}

bool is_failure(struct session *sessions, const struct fields *fields, u64 time, struct host *host)
{
    const struct text *of = fields->of;
    bool fails = !of[FIELD_NO_FAILURE].size && !of[FIELD_GAINED].size;
    read_host(of, host);
    if (!of[FIELD_SESSION].start)
        return fails && is_named(host);

    struct session *session = find_session(sessions, of[FIELD_SESSION], time);
    note_user(session, of[FIELD_USER].size ? of[FIELD_USER] : of[FIELD_OTHER_USER]);
    if (is_named(host) && (host->length || !session->host.length))
        session->host = *host;
    *host = session->host;
    /* A login wipes out what was owed, but not the trying of several names. */
    fails |= (session->owes_failure && !of[FIELD_GAINED].size) || session->has_other_users;
    session->owes_failure = fails && !is_named(host);
    if (of[FIELD_FORGET].size)
        *session = (struct session){0};
    return fails && is_named(host);
}
