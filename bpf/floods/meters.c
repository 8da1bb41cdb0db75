/* Limits for each victim and vector, against floods whose sources are forged. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/packet.c"
#include "floods/floods.h"
#include "floods/maps.c"
#include "floods/sources.c"

#define LARGEST_BATCH 32
/* It is short, or a small burst now and then would do much harm. */
#define STRICT_TIME (3 * WINDOW_TIME)

INLINE void add_to_window(struct tally_window *window, struct meter_count *own, u64 now, u64 length)
{
    if (now - window->start >= length)
        *window = (struct tally_window){now, 0, 0};
    __sync_fetch_and_add(&window->admitted, own->admitted);
    __sync_fetch_and_add(&window->refused, own->refused);
}

INLINE void take_sample(struct meter *meter, struct packet *packet, u64 now)
{
    u64 slot = meter->sampled++;
    opaque(slot);
    struct sample *sample = &meter->samples[slot % SAMPLES];
    map_address(&sample->source, packet, &packet->source);
    map_address(&sample->destination, packet, &packet->destination);
    sample->source_port = packet->source_port;
    sample->destination_port = packet->destination_port;
    sample->time = now;
}

INLINE void raise_alarm(struct flood_state *state, struct meter *meter, u64 priority, u64 now)
{
    if (now >= meter->reported_until) {
        u64 packets = meter->brief.admitted + meter->brief.refused;
        meter->onset_rate = packets * SECOND / (now - meter->brief.start + SECOND / 250);
        meter->priority = priority;
        meter->reported_until = now + ATTACK_LINGER;
        __sync_fetch_and_add(&state->alarms, 1);
    }
    meter->reported_until = now + ATTACK_LINGER;
    if (priority > meter->priority)
        meter->priority = priority;
}

/* Once it is over, whatever the gray list takes counts too. */
INLINE bool is_over(struct tally_window *window, u64 limit, bool was_over)
{
    return window->admitted + (was_over ? window->refused : 0) > limit;
}

/* Returns the priority. An attack on one vector makes the victim's others stricter. */
INLINE u64 judge_meter(struct context *context, struct flood_state *state, struct meter *meter,
                       u32 index, u64 now)
{
    struct expectation *expected = expectations.lookup(&index);
    u64 victim = index / VECTORS, limit = flood_word(context, index % VECTORS);
    opaque(victim);
    u64 *strict_until = &state->strict_until[victim % VICTIMS];
    bool was_over = now < meter->over_limit_until;
    if (!expected)
        return PRIORITY_NONE;
    bool is_unusual = expected->high && is_over(&meter->second, expected->high, was_over);
    if (is_unusual || is_over(&meter->brief, limit, was_over)) {
        meter->over_limit_until = meter->dropping_until = now + ATTACK_LINGER;
        *strict_until = now + STRICT_TIME;
        return is_unusual || now - meter->brief.start < WINDOW_TIME / 2 ? PRIORITY_HIGH
                                                                        : PRIORITY_LOW;
    }
    if (now < *strict_until && limit <= HIGHEST_FLOOD_LIMIT / WINDOWS_A_SECOND &&
        is_over(&meter->second, LEAST_STRICT_LIMIT + expected->usual,
                now < meter->dropping_until)) {
        if (meter->dropping_until < *strict_until)
            meter->dropping_until = *strict_until;
        return PRIORITY_LOW;
    }
    return expected->low && meter->second.admitted > expected->low ? PRIORITY_LOW : PRIORITY_NONE;
}

/* In an attack the batches are large, so that the CPUs seldom write to what they share. */
INLINE void count_in_meter(struct context *context, struct packet *packet, struct meter *meter,
                           struct meter_count *own, u32 index, u64 source_priority, u64 now)
{
    u32 first = 0;
    ++*(source_priority ? &own->refused : &own->admitted);
    bool is_urgent = now + ATTACK_LINGER / 2 >=
                     (source_priority ? meter->reported_until : meter->dropping_until);
    if (own->admitted + own->refused < LARGEST_BATCH && !is_urgent)
        return;
    struct flood_state *state = flood_state.lookup(&first);
    if (!state)
        return;
    add_to_window(&meter->brief, own, now, WINDOW_TIME);
    add_to_window(&meter->second, own, now, SECOND);
    own->admitted = own->refused = 0;
    u64 priority = untracked(context, judge_meter(context, state, meter, index, now));
    /* A listed source that has calmed down is no attack any more. */
    bool is_offending =
        2 * (meter->brief.admitted + meter->brief.refused) > flood_word(context, SOURCE_LIMIT);
    if (source_priority > priority && is_offending)
        priority = source_priority;
    if (priority)
        raise_alarm(state, meter, priority, now);
    if (now < meter->reported_until)
        take_sample(meter, packet, now);
}
