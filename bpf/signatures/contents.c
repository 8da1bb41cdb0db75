/* Whether a content is there: it is compared in full at the places of its key. The item of each
 * function is where the content's words are. */

enum { ABSENT, PRESENT, UNDECIDED };

int compare_content(u64 argument)
{
    struct chain chain;
    if (!open_chain(&chain, argument))
        return false;
    u64 words = chain_word(&chain, chain.item + CONTENT_WORDS), at = chain.item + CONTENT_SIZE;
#pragma nounroll
    for (u64 word = 0; word < EBPH_PAYLOAD / 8 && word < words; word++, at += 2) {
        u8 *bytes = chain.work->packet.payload + within(chain.work->start + word * 8, EBPH_PAYLOAD);
        if ((*(u64 *)bytes & chain_word(&chain, at + 1)) != chain_word(&chain, at))
            return false;
    }
    return true;
}

int search_places(u64 argument)
{
    struct chain chain;
    if (!open_chain(&chain, argument))
        return ABSENT;
    struct work *work = chain.work;
#pragma nounroll
    for (int places = 0; places < 64; places++) {
        u64 place = fresh(work->place);
        if (place > chain_word(&chain, chain.item + CONTENT_LAST_PLACE) ||
            place + chain_word(&chain, chain.item + CONTENT_AFTER) >= work->packet.captured)
            return ABSENT;
        work->place = *next_place(work, chain_word(&chain, chain.item + CONTENT_KEY_LENGTH), place);
        work->start = place - chain_word(&chain, chain.item + CONTENT_BEFORE);
        if (place >= chain_word(&chain, chain.item + CONTENT_FIRST_PLACE) &&
            call(&chain, CALL_COMPARE_CONTENT, chain.item))
            return PRESENT;
    }
    return UNDECIDED;
}

int find_content(u64 argument)
{
    struct chain chain;
    u32 cpu = (u16)argument;
    u64 *marks = key_marks.lookup(&cpu);
    if (!marks || !open_chain(&chain, argument))
        return false;
    u64 mark = marks[chain_word(&chain, chain.item + CONTENT_KEY) & parameter(MARK_MASK)];
    if (mark >> 16 != chain.work->serial)
        return false;
    chain.work->place = (u16)mark;
    int result = UNDECIDED;
#pragma nounroll
    for (int round = 0; round < EBPH_PAYLOAD / 64 && result == UNDECIDED; round++)
        result = call(&chain, CALL_SEARCH_PLACES, chain.item);
    return result == PRESENT;
}
