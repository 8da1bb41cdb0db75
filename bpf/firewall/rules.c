/* The rules. Each field of a packet selects a vector of the rules that accept it, and the first bit
 * that all the vectors share is the first rule that matches. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/maps.c"
#include "firewall/packet.c"
#include "firewall/tries.c"

#define NO_RULE MAX_PACKET_RULES

INLINE u64 address_vector(struct context *context, enum field field, enum parameter roots,
                          struct address *address, bool is_ipv6)
{
    u64 after_span = find_span(context, roots, address, is_ipv6, 1);
    u64 vector = after_span ? word_at(context, after_span) : parameter(FIELD_TABLES + field);
    return untracked(context, vector);
}

INLINE u64 value_vector(struct context *context, enum field field, u64 value)
{
    u64 vectors = parameter(FIELD_TABLES + field);
    return vectors ? word_at(context, vectors + value) : 0;
}

INLINE u64 shared_bits(struct context *context, u64 *vectors, int fields, u64 word)
{
    u64 bits = -1;
#pragma unroll
    for (int field = 0; field < fields; field++)
        if (parameter(FIELD_TABLES + field))
            bits &= word_at(context, vectors[field] + word);
    return bits;
}

INLINE u64 lowest_bit(u64 bits)
{
    u64 below = (bits & -bits) - 1;
    opaque(below);
    return __builtin_popcountll(below);
}

/* Finds all but that of the path. */
INLINE void find_vectors(struct context *context, struct packet *packet, u64 *vectors)
{
    vectors[FIELD_SOURCE] =
        address_vector(context, FIELD_SOURCE, SOURCE_ROOT, &packet->source, packet->is_ipv6);
    vectors[FIELD_DESTINATION] = address_vector(context, FIELD_DESTINATION, DESTINATION_ROOT,
                                                &packet->destination, packet->is_ipv6);
    vectors[FIELD_PROTOCOL] = value_vector(context, FIELD_PROTOCOL, packet->protocol);
    vectors[FIELD_SOURCE_PORT] = value_vector(context, FIELD_SOURCE_PORT, packet->source_port);
    vectors[FIELD_DESTINATION_PORT] =
        value_vector(context, FIELD_DESTINATION_PORT, packet->destination_port);
    vectors[FIELD_FLAGS] = value_vector(context, FIELD_FLAGS, packet->flags);
}

INLINE u64 first_match(struct context *context, u64 *vectors, u64 path)
{
    u64 words = parameter(RULE_WORDS), summaries = (words + 63) / 64;
    vectors[FIELD_PATH] = value_vector(context, FIELD_PATH, path);
#pragma nounroll
    for (u64 summary = 0; summary < summaries; summary++) {
        u64 candidates = shared_bits(context, vectors, FIELDS, summary);
#pragma nounroll
        for (u64 tried = 0; candidates && tried < 64 && summary * 64 + tried < words; tried++) {
            u64 word = untracked(context, summary * 64 + lowest_bit(candidates));
            u64 matches = shared_bits(context, vectors, FIELDS, summaries + word);
            if (matches)
                return untracked(context, word * 64 + lowest_bit(matches));
            candidates &= candidates - 1;
        }
    }
    return NO_RULE;
}

/* One time for all CPUs, which only a packet that passes writes: when the next is due. */
INLINE bool is_within_limit(struct context *context, u32 rule, u64 rule_words)
{
    u64 *clock = rule_clocks.lookup(&rule);
    if (!clock)
        return false;
    u64 now = exact_time(context), due = fresh(*clock);
    if (due > now + word_at(context, rule_words + RULE_TOLERANCE))
        return false;
    if (due < now)
        __sync_val_compare_and_swap(clock, due, now);
    __sync_fetch_and_add(clock, word_at(context, rule_words + RULE_INTERVAL));
    return true;
}

INLINE enum outcome apply_rule(struct context *context, u32 rule)
{
    u64 rule_words = parameter(RULE_ACTIONS) + rule * RULE_SIZE;
    u64 action = word_at(context, rule_words + RULE_ACTION);
    if (action == ACTION_LIMIT)
        return is_within_limit(context, rule, rule_words) ? PASS_RULE : DROP_RATE_LIMIT;
    return action == ACTION_DROP ? DROP_RULE : PASS_RULE;
}

INLINE void count_match(struct context *context, u32 rule, bool dropped)
{
    context->detail = rule + 1;
    if (parameter(IS_REPLAY))
        context->state->rule = rule + 1;
    struct rule_count *counts = rule_counts.lookup(&rule);
    if (counts) {
        counts->matched++;
        counts->dropped += dropped;
    }
}
