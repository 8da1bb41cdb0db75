/* A selected packet's way through its chain: the entries whose vectors accept its headers. */

#include "common/compiler.c"
#include "firewall/context.c"
#include "firewall/firewall.h"
#include "firewall/packet.c"
#include "firewall/rules.c"
#include "firewall/verdicts.c"
#include "signatures/contents.c"
#include "signatures/context.c"
#include "signatures/holding.c"
#include "signatures/matches.c"
#include "signatures/module.h"
#include "signatures/scan.c"
#include "signatures/sequences.c"
#include "signatures/signatures.h"

INLINE u64 accepting(struct chain *chain, u64 word)
{
    return shared_bits(&chain->context, chain->work->vectors, CHAIN_FIELDS, word);
}

INLINE u64 groups(void)
{
    return (parameter(RULE_WORDS) + 63) / 64;
}

INLINE bool holds_contents(struct chain *chain, u64 entry)
{
#pragma nounroll
    for (u64 each = 0; each < MAX_CONTENTS && each < chain_word(chain, entry + ENTRY_CONTENT_COUNT);
         each++) {
        u64 content = chain_word(chain, chain_word(chain, entry + ENTRY_CONTENTS) + each);
        u32 is_there = call(chain, CALL_FIND_CONTENT, content);
        if (is_there == chain_word(chain, content + CONTENT_IS_NEGATED))
            return false;
    }
    return true;
}

INLINE bool holds_sequences(struct chain *chain, u64 entry)
{
#pragma nounroll
    for (u64 each = 0; each < MAX_CONTENTS && each < chain_word(chain, entry + ENTRY_LINK_COUNT);
         each++)
        if (!call(chain, CALL_FOLLOW_LINK,
                  chain_word(chain, entry + ENTRY_LINKS) + each * LINK_SIZE))
            return false;
    return true;
}

int try_entry(u64 argument)
{
    struct chain chain;
    if (!open_chain(&chain, argument))
        return 0;
    struct work *work = chain.work;
    u64 entry = parameter(ENTRIES) + chain.item * ENTRY_SIZE;
    /* Both directions of a signature may match. */
    if (chain_word(&chain, entry + ENTRY_SIGNATURE) == work->last_signature ||
        !holds_contents(&chain, entry) || (parameter(HAS_LINKS) && !holds_sequences(&chain, entry)))
        return 0;
    u64 signature = work->last_signature = chain_word(&chain, entry + ENTRY_SIGNATURE);
    u64 step = chain_word(&chain, entry + ENTRY_STEP);
    if (step >= STEP_WORKER)
        want_copy(work, signature, step == STEP_INLINE);
    else if (step == STEP_MODULE)
        work->modules |= 1ULL << (signature - parameter(FIRST_MODULE_SIGNATURE)) % 64;
    else
        note_match(&chain, signature,
                   step == STEP_PASS   ? EBPH_NEXT
                   : step == STEP_DROP ? EBPH_DROP
                                       : EBPH_LOG);
    return 0;
}

/* Tries the entries in work->bits. The item is their word. */
int try_word(u64 argument)
{
    struct chain chain;
    if (!open_chain(&chain, argument))
        return 0;
    struct work *work = chain.work;
#pragma nounroll
    for (int tried = 0; tried < 64 && work->bits && !(work->done & PASSED); tried++) {
        u64 bit = lowest_bit(work->bits);
        work->bits &= work->bits - 1;
        call(&chain, CALL_TRY_ENTRY, chain.item * 64 + bit);
    }
    return 0;
}

/* Marking costs more than the scan, and is needed only for a trigger or for a negated content. */
int read_payload(u64 argument)
{
    struct chain chain;
    if (!open_chain(&chain, argument))
        return 0;
    struct work *work = chain.work;
    bool must_mark = chain.item;
    if (!(work->done & SCANNED_ALREADY))
        must_mark |= call(&chain, CALL_SCAN_PAYLOAD, 0);
    work->done |= SCANNED_ALREADY;
    if (!must_mark)
        return 0;
    work->done |= MARKED;
    u64 blocks = (work->packet.captured + BLOCK - 1) / BLOCK;
#pragma nounroll
    for (u64 done = 0; done < EBPH_PAYLOAD / BLOCK && done < blocks; done++)
        call(&chain, CALL_MARK_BLOCK, (blocks - 1 - done) * BLOCK);
    return 0;
}

/* The item is a group of 64 words, which is one word of the summaries. */
int try_group(u64 argument)
{
    struct chain chain;
    if (!open_chain(&chain, argument))
        return 0;
    struct work *work = chain.work;
    u64 group = within(chain.item, CHAIN_GROUPS), words = accepting(&chain, group);
#pragma nounroll
    for (u64 tried = 0; tried < 64 && tried < parameter(RULE_WORDS); tried++) {
        if (work->done & SCANNED_ALREADY)
            words &= chain_word(&chain, parameter(NEEDS_NO_TRIGGER) + group) |
                     work->triggered_words[group];
        if (!words || work->done & PASSED)
            break;
        u64 bit = lowest_bit(words), word = within(group * 64 + bit, CHAIN_WORDS);
        words &= words - 1;
        u64 bits = work->bits = accepting(&chain, groups() + word);
        u64 with_content = bits & chain_word(&chain, parameter(HAS_CONTENT) + groups() + word);
        u64 untriggered = chain_word(&chain, parameter(NEEDS_NO_TRIGGER) + groups() + word);
        if (with_content && !(work->done & MARKED))
            call(&chain, CALL_READ_PAYLOAD, (with_content & untriggered) != 0);
        u64 is_triggered = work->triggered_words[group] >> bit % 64 & 1;
        work->bits &= untriggered | (work->triggered[word] & -is_triggered);
        if (work->bits)
            call(&chain, CALL_TRY_WORD, word);
    }
    return 0;
}

INLINE u64 vector_by_address(struct chain *chain, enum field field, enum parameter roots, u8 *bytes)
{
    bool is_ipv6 = chain->work->packet.version == 6;
    struct address address = {be64(bytes), is_ipv6 ? be64(bytes + 8) : be32(bytes + 12)};
    return address_vector(&chain->context, field, roots, &address, is_ipv6);
}

INLINE void begin(struct chain *chain)
{
    struct work *work = chain->work;
    work->serial = (work->serial + 1) << 16 >> 16;
    work->done = work->modules = 0;
    work->last_signature = MAX_SIGNATURES;
#pragma nounroll
    for (u64 group = 0; group < groups(); group++)
        fresh(work->triggered_words[group]) = 0;
#pragma nounroll
    for (u64 word = WANTED_WORDS - parameter(WANTED_WORDS_USED); word < WANTED_WORDS; word++)
        fresh(work->wanted[word]) = 0;
    work->vectors[FIELD_SOURCE] =
        vector_by_address(chain, FIELD_SOURCE, SOURCE_ROOT, work->packet.src);
    work->vectors[FIELD_DESTINATION] =
        vector_by_address(chain, FIELD_DESTINATION, DESTINATION_ROOT, work->packet.dst);
#pragma unroll
    for (int field = FIELD_PROTOCOL; field < CHAIN_FIELDS; field++)
        work->vectors[field] = value_vector(&chain->context, field, work->values[field]);
}

INLINE void copy_payload(struct xdp_md *frame, struct work *work)
{
    /* Counted from 1, since older verifiers do not learn from a test for 0. */
    u64 last = work->packet.captured - 1ULL;
    opaque(last);
    work->done |= COPIED;
    if (last >= EBPH_PAYLOAD)
        return;
    bpf_xdp_load_bytes(frame, work->payload_offset, work->packet.payload, last + 1);
    if (unlikely(work->packet.size > EBPH_PAYLOAD)) {
        tally(TALLY_LONG_PACKETS, 1);
        tally(TALLY_BYTES_PAST_LIMIT, work->packet.size - EBPH_PAYLOAD);
    }
}

int ebph_chain(struct xdp_md *frame)
{
    struct chain chain;
    if (!open_chain(&chain, bpf_get_smp_processor_id()))
        return XDP_PASS;
    struct work *work = chain.work;
    tally(TALLY_SELECTED, 1);
    begin(&chain);
#pragma nounroll
    for (u64 group = 0; group < groups(); group++) {
        u64 words = accepting(&chain, group);
        if (words & chain_word(&chain, parameter(NEEDS_PAYLOAD) + group) && !(work->done & COPIED))
            copy_payload(frame, work);
        if (words)
            call(&chain, CALL_TRY_GROUP, group);
    }
    run_modules(&chain);
    bool needs_time = parameter(WORKERS) && (parameter(HOLDS_PACKETS) || work->done & WANTED);
    struct copy_trailer trailer = {needs_time ? exact_time(&chain.context) : 0, 0};
    bool waits =
        parameter(HOLDS_PACKETS) && !(work->done & DROPPED) && must_wait(work, trailer.time);
    chain.context.detail = work->done >> SID_SHIFT;
    u64 outcome = work->done & PASSED ? PASS_SIGNATURE : work->outcome;
    if (conclude(frame, &chain.context, work->done & DROPPED ? DROP_SIGNATURE : outcome) ==
        XDP_DROP)
        return XDP_DROP;
    if (waits)
        trailer.ticket = hold(frame, work, trailer.time);
    if (parameter(WORKERS) && work->done & WANTED)
        copy_to_worker(work, trailer);
    return work->action;
}
