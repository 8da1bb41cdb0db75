/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Counting each address's recent failures, in a table of fixed size, and deciding on bans. */
#include <endian.h>
#include <stdlib.h>

#include "evidence.h"

enum { WAYS = 8, SETS = TRACKED_ADDRESSES / WAYS, CLOCK_TOLERANCE = 60 * 1000 };

struct key {
    u8 prefix[16];
    u8 length;
};

/* A slot has the time of its first failure, shifted by 16, and how many it stands for. */
struct tally {
    struct key key;
    u64 evidence, quiet_until;
    u64 slots[TALLY_SLOTS];
};

struct counter {
    struct count_totals totals; /* first, for Python to read */
    u64 limit, window, quiet, ipv6_length;
    u64 last_stamp_read, last_stamp_of_batch; /* by the log's own clock, which may be off */
    struct span *spans[2];
    size_t span_counts[2];
    char *decisions;
    size_t decisions_size;
    u32 tags[SETS][WAYS];
    struct tally tallies[SETS][WAYS];
    struct evidence evidence;
};

/* Times are in milliseconds. After a decision, that address's failures go uncounted for `quiet`. */
EXPORTED struct counter *counter_new(u64 limit, u64 window, u64 quiet, u64 ipv6_length)
{
    struct counter *counter = calloc(1, sizeof *counter);
    if (counter) {
        counter->limit = limit;
        counter->window = window;
        counter->quiet = quiet;
        counter->ipv6_length = ipv6_length;
    }
    return counter;
}

EXPORTED void counter_free(struct counter *counter)
{
    free(counter);
}

/* They are sorted and disjoint, and stay the caller's. */
EXPORTED void counter_use_spans(struct counter *counter, u32 use, struct span *spans, size_t count)
{
    counter->spans[use] = spans;
    counter->span_counts[use] = count;
}

static struct span span_of(const u8 *address, int length)
{
    struct span span;
    for (int i = 0; i < 16; i++, length -= 8) {
        u8 mask = length >= 8 ? 0xff : length > 0 ? 0xff00 >> length : 0;
        span.first[i] = address[i] & mask;
        span.last[i] = address[i] | ~mask;
    }
    return span;
}

static bool overlaps(const struct counter *counter, enum span_use use, const u8 *first,
                     const u8 *last)
{
    size_t low = 0, high = counter->span_counts[use];
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (memcmp(counter->spans[use][middle].last, first, 16) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < counter->span_counts[use] && memcmp(counter->spans[use][low].first, last, 16) <= 0;
}

/* In a network that holds anyone who is ignored or spared, each address answers for itself. */
static struct key key_of(const struct counter *counter, const struct host *host)
{
    struct key key = {.length = 128};
    int length =
        host->length < 128 || is_ipv4(host->address) ? host->length : (int)counter->ipv6_length;
    memcpy(key.prefix, host->address, 16);
    if (length == 128)
        return key;
    struct span span = span_of(host->address, length);
    if (!overlaps(counter, SPANS_IGNORED, span.first, span.last) &&
        !overlaps(counter, SPANS_SPARED, span.first, span.last)) {
        memcpy(key.prefix, span.first, 16);
        key.length = length;
    }
    return key;
}

/* Empties the slots that have left the window, and returns the failures in the rest. */
static u64 recent_failures(const struct counter *counter, struct tally *tally, u64 now)
{
    u64 sum = 0;
    for (int i = 0; i < TALLY_SLOTS; i++) {
        if ((tally->slots[i] >> 16) + counter->window < now)
            tally->slots[i] = 0;
        sum += (u16)tally->slots[i];
    }
    return sum;
}

/* A stream of strangers pushes out each other, and not those who are close to a ban. */
static int way_to_free(struct counter *counter, u64 set, u64 now, u64 hash)
{
    u64 least = UINT64_MAX;
    int chosen = 0;
    for (int way = 0; way < WAYS; way++)
        if (!counter->tags[set][way])
            return way;
    for (int i = 0; i < WAYS && least; i++) {
        int way = (i + (hash >> 20)) % WAYS;
        u64 failures = recent_failures(counter, &counter->tallies[set][way], now);
        chosen = failures < least ? way : chosen;
        least = failures < least ? failures : least;
        if (least == 1 && i > 0)
            break;
    }
    counter->totals.evicted += least > 0;
    return chosen;
}

static struct tally *find_tally(struct counter *counter, const struct key *key, u64 now, bool adds)
{
    u64 hash = hash_bytes(key, sizeof *key), set = hash % SETS;
    u32 tag = hash >> 32 | 1;
    struct tally *tallies = counter->tallies[set];
    for (int way = 0; way < WAYS; way++)
        if (counter->tags[set][way] == tag && !memcmp(&tallies[way].key, key, sizeof *key))
            return tallies + way;
    if (!adds)
        return NULL;
    int way = way_to_free(counter, set, now, hash);
    counter->tags[set][way] = tag;
    tallies[way] = (struct tally){.key = *key};
    return tallies + way;
}

/* Exact up to a limit of TALLY_SLOTS + 1. Past that, failures share slots, and age out early. */
static void note_failures(const struct counter *counter, struct tally *tally, u64 time, u64 count)
{
    u64 *newest = tally->slots, *empty = NULL;
    for (u64 *slot = tally->slots; slot < tally->slots + TALLY_SLOTS; slot++) {
        newest = *slot > *newest ? slot : newest;
        empty = *slot ? empty : slot;
    }
    bool has_room = *newest && (u64)(u16)*newest * TALLY_SLOTS < counter->limit - 1;
    if (empty && !has_room)
        *empty = time << 16 | count;
    else
        *newest += count;
}

static void decide(struct counter *counter, struct tally *tally, struct decision decision)
{
    char *output = counter->decisions + counter->decisions_size;
    u64 since = decision.time > counter->window ? decision.time - counter->window : 0;
    memcpy(decision.prefix, tally->key.prefix, 16);
    decision.length = tally->key.length;
    decision.lines_size =
        evidence_write(&counter->evidence, tally->evidence, since, output + sizeof decision);
    memcpy(output, &decision, sizeof decision);
    counter->decisions_size += sizeof decision + decision.lines_size;
    *tally = (struct tally){.key = tally->key, .quiet_until = decision.time + counter->quiet};
}

/* When a failure counts as having happened, or 0 if it does not count. */
static u64 time_of(struct counter *counter, const struct failure *failure, u64 now, enum age age)
{
    u64 time = failure->time;
    bool is_ahead = time > now + CLOCK_TOLERANCE;
    if (age != AGE_FOUND_SHORT && age != AGE_FOUND_LONG)
        counter->last_stamp_read = is_ahead ? 0 : time;
    else if (time && time < counter->last_stamp_read)
        return 0;
    if (age == AGE_FOUND_SHORT)
        return !time || time + counter->window >= counter->last_stamp_of_batch ? now : 0;
    if (age == AGE_LIVE) {
        counter->totals.mistimed += time && (is_ahead || time + CLOCK_TOLERANCE < now);
        return now;
    }
    if (!time || is_ahead) /* it may be of any age, unless we read the file until lately */
        return age == AGE_RESUMED ? now : 0;
    return time + counter->window < now ? 0 : time < now ? time : now;
}

static void count_failure(struct counter *counter, const struct failure *failure, const char *text,
                          u64 now, enum age age)
{
    const struct host *host = &failure->host;
    u64 time = time_of(counter, failure, now, age);
    if (!time) {
        counter->totals.too_old += failure->count;
    } else if (!host->length) {
        counter->totals.unresolved += failure->count;
    } else if (overlaps(counter, SPANS_IGNORED, host->address, host->address)) {
        counter->totals.ignored += failure->count;
    } else {
        struct key key = key_of(counter, host);
        struct tally *tally = find_tally(counter, &key, now, true);
        counter->totals.failures += failure->count;
        if (time < tally->quiet_until && tally->quiet_until - time <= counter->quiet)
            return;
        struct text line = {text + failure->text_at, failure->text_size};
        if (line.size)
            tally->evidence = evidence_add(&counter->evidence, tally->evidence, time, line);
        u64 total = recent_failures(counter, tally, time) + failure->count;
        if (total < counter->limit)
            note_failures(counter, tally, time, failure->count);
        else
            decide(counter, tally,
                   (struct decision){
                       .is_from_the_past = age != AGE_LIVE, .failures = total, .time = time});
    }
}

/* Goes on from `*done` until `decisions` is nearly full, and returns the size of those. */
EXPORTED size_t counter_add(struct counter *counter, const struct failure *failures, size_t count,
                            size_t *done, const char *text, u64 now, u32 age, char *decisions,
                            size_t room)
{
    counter->decisions = decisions;
    counter->decisions_size = 0;
    counter->last_stamp_of_batch = count ? failures[count - 1].time : 0;
    while (*done < count &&
           counter->decisions_size + sizeof(struct decision) + EVIDENCE_ROOM < room)
        count_failure(counter, failures + (*done)++, text, now, age);
    return counter->decisions_size;
}

EXPORTED void counter_forget(struct counter *counter, const struct key *key)
{
    struct tally *tally = find_tally(counter, key, 0, false);
    if (tally)
        *tally = (struct tally){.key = *key};
}

/*
 * The saved form has a record for each slot in use: the key's 17 bytes, then the slot in 8, little
 * end first. Returns its size, and writes it if `output` is not NULL.
 */
EXPORTED size_t counter_save(struct counter *counter, u64 now, char *output)
{
    size_t size = 0;
    for (size_t i = 0; i < TRACKED_ADDRESSES; i++) {
        struct tally *tally = &counter->tallies[i / WAYS][i % WAYS];
        if (!counter->tags[i / WAYS][i % WAYS] || !recent_failures(counter, tally, now))
            continue;
        for (int slot = 0; slot < TALLY_SLOTS; slot++) {
            u64 stored = htole64(tally->slots[slot]);
            if (stored && output) {
                memcpy(output + size, &tally->key, sizeof tally->key);
                memcpy(output + size + sizeof tally->key, &stored, sizeof stored);
            }
            size += stored ? sizeof tally->key + sizeof stored : 0;
        }
    }
    return size;
}

EXPORTED void counter_load(struct counter *counter, u64 now, const char *saved, size_t size)
{
    struct key key;
    u64 slot;
    for (size_t at = 0; at + sizeof key + sizeof slot <= size; at += sizeof key + sizeof slot) {
        memcpy(&key, saved + at, sizeof key);
        memcpy(&slot, saved + at + sizeof key, sizeof slot);
        slot = le64toh(slot);
        if (slot >> 16 > now || (slot >> 16) + counter->window < now)
            continue;
        struct tally *tally = find_tally(counter, &key, now, true);
        for (int i = 0; i < TALLY_SLOTS && slot; i++) {
            if (!tally->slots[i]) {
                tally->slots[i] = slot;
                slot = 0;
            }
        }
    }
}
