/* Limits for each victim and vector, against floods whose sources are forged. */

#define LARGEST_BATCH 32
#define SIEGE_LINGER (3 * WINDOW_TIME) /* short, or a small burst now and then would do much harm  \
                                        */

INLINE void add_to_window(struct tally_window *window, struct lane_count *own, u64 now, u64 length)
{
    if (now - window->start >= length)
        *window = (struct tally_window){now, 0, 0};
    __sync_fetch_and_add(&window->admitted, own->admitted);
    __sync_fetch_and_add(&window->refused, own->refused);
}

INLINE void take_sample(struct lane *lane, struct packet *packet, u64 now)
{
    u64 slot = lane->sampled++;
    opaque(slot);
    struct sample *sample = &lane->samples[slot % SAMPLES];
    map_address(&sample->source, packet, &packet->source);
    map_address(&sample->destination, packet, &packet->destination);
    sample->source_port = packet->source_port;
    sample->destination_port = packet->destination_port;
    sample->time = now;
}

INLINE void raise_alarm(struct flood_state *state, struct lane *lane, u64 priority, u64 now)
{
    if (now >= lane->reported_until) {
        u64 packets = lane->brief.admitted + lane->brief.refused;
        lane->onset_rate = packets * SECOND / (now - lane->brief.start + SECOND / 250);
        lane->priority = priority;
        lane->reported_until = now + ATTACK_LINGER;
        __sync_fetch_and_add(&state->alarms, 1);
    }
    lane->reported_until = now + ATTACK_LINGER;
    if (priority > lane->priority)
        lane->priority = priority;
}

/* Once it is over, whatever the gray list takes counts too. */
INLINE bool is_over(struct tally_window *window, u64 limit, bool was_over)
{
    return window->admitted + (was_over ? window->refused : 0) > limit;
}

/* Returns the priority. An attack on one vector makes the victim's others stricter: a siege. */
INLINE u64 judge_lane(struct context *context, struct flood_state *state, struct lane *lane,
                      u32 index, u64 now)
{
    struct expectation *expected = expectations.lookup(&index);
    u64 victim = index / VECTORS, limit = flood_word(context, index % VECTORS);
    opaque(victim);
    u64 *besieged_until = &state->besieged_until[victim % VICTIMS];
    bool was_over = now < lane->over_limit_until;
    if (!expected)
        return PRIORITY_NONE;
    bool is_unusual = expected->high && is_over(&lane->second, expected->high, was_over);
    if (is_unusual || is_over(&lane->brief, limit, was_over)) {
        lane->over_limit_until = lane->dropping_until = now + ATTACK_LINGER;
        *besieged_until = now + SIEGE_LINGER;
        return is_unusual || now - lane->brief.start < WINDOW_TIME / 2 ? PRIORITY_HIGH
                                                                       : PRIORITY_LOW;
    }
    if (now < *besieged_until && limit <= HIGHEST_FLOOD_LIMIT / WINDOWS_A_SECOND &&
        is_over(&lane->second, LEAST_UNDER_SIEGE + expected->usual, now < lane->dropping_until)) {
        if (lane->dropping_until < *besieged_until)
            lane->dropping_until = *besieged_until;
        return PRIORITY_LOW;
    }
    return expected->low && lane->second.admitted > expected->low ? PRIORITY_LOW : PRIORITY_NONE;
}

/* In an attack the batches are large, so that the CPUs seldom write to what they share. */
INLINE void count_in_lane(struct context *context, struct packet *packet, struct lane *lane,
                          struct lane_count *own, u32 index, u64 source_priority, u64 now)
{
    u32 first = 0;
    ++*(source_priority ? &own->refused : &own->admitted);
    bool is_urgent =
        now + ATTACK_LINGER / 2 >= (source_priority ? lane->reported_until : lane->dropping_until);
    if (own->admitted + own->refused < LARGEST_BATCH && !is_urgent)
        return;
    struct flood_state *state = flood_state.lookup(&first);
    if (!state)
        return;
    add_to_window(&lane->brief, own, now, WINDOW_TIME);
    add_to_window(&lane->second, own, now, SECOND);
    own->admitted = own->refused = 0;
    u64 priority = blurred(context, judge_lane(context, state, lane, index, now));
    /* A listed source that has calmed down is no attack any more. */
    bool is_offending =
        2 * (lane->brief.admitted + lane->brief.refused) > flood_word(context, SOURCE_LIMIT);
    if (source_priority > priority && is_offending)
        priority = source_priority;
    if (priority)
        raise_alarm(state, lane, priority, now);
    if (now < lane->reported_until)
        take_sample(lane, packet, now);
}
