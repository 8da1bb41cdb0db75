"""Compiling signatures into the chain's table, and into the filter's selector."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from ebph._errors import BadInput
from ebph._times import SECOND
from ebph.firewall.classifier import Fields, Vectors
from ebph.firewall.trie import require_room
from ebph.kernel.loader.layout import const
from ebph.kernel.network.chains import ChainImage
from ebph.kernel.network.packet_filter import Image
from ebph.signatures.automaton import Automaton, Key, choose_keys
from ebph.signatures.model import Content, Header, Signature
from ebph.signatures.signature_set import SignatureSet, step_of

ALERT_INTERVAL, ALERT_BURST = 10 * SECOND, 5
_SELECTOR_BITS = 64
_CASE_BIT = 0x20
_WORD = (1 << 64) - 1
_NOCASE_MASK = bytes(255 ^ _CASE_BIT * bytes([byte]).isalpha() for byte in range(256))


def _append_selecting_fields(
    fields: Fields, destination_root: int, headers: Sequence[Header]
) -> None:
    fields.by_address(const.FIELD_DESTINATION, destination_root, [each.dst for each in headers])
    fields.by_value(const.FIELD_PROTOCOL, 255, [each.proto for each in headers])
    fields.by_value(const.FIELD_SOURCE_PORT, const.NO_PORT, [each.sport for each in headers])
    fields.by_value(const.FIELD_DESTINATION_PORT, const.NO_PORT, [each.dport for each in headers])
    fields.by_value(const.FIELD_FLAGS, const.ICMPV6_TYPES + 255, [each.flags for each in headers])


def append_selector(image: Image, signature_set: SignatureSet) -> None:
    image.parameters[const.HAS_SIGNATURES] = True
    image.parameters[const.SIGNATURES_DROP] = signature_set.drops() or signature_set.holds_packets()
    image.parameters[const.SIGNATURES_DROP_SYNS] = signature_set.may_drop_syns()
    image.parameters[const.SELECTOR_TABLES + const.FIELD_DESTINATION] = (1 << _SELECTOR_BITS) - 1
    signatures = signature_set.signatures
    image.parameters[const.SIGNATURES_NAME_FLOWS] = any(
        h.flow for s in signatures for h in s.headers
    )
    image.marks_packets = signature_set.holds_packets()
    # To keep a flow's order, the chain must see all of its packets, whatever their flags.
    headers = {
        Header(h.proto, h.dport, h.sport, h.dst, () if s.is_inline else h.flags)
        for s in signatures
        for h in s.headers
    }
    groups = [_accepting_all_of(group) for group in _selector_groups(headers)]
    _append_selecting_fields(Fields(image, const.SELECTOR_TABLES), const.SELECTOR_ROOT, groups)


def _selector_groups(headers: Iterable[Header]) -> list[list[Header]]:
    """Divides the headers into groups, one for each bit of the selector.

    Sharing a bit never loses a packet, but may select more. It selects least among neighbours that
    name the same fields.
    """
    shapes: dict[object, list[Header]] = defaultdict(list)
    for header in sorted(headers):
        shapes[header.proto, *map(bool, header)].append(header)
    groups: list[list[Header]] = []
    for done, alike in enumerate(sorted(shapes.values(), key=len)):
        bits = min(len(alike), max(1, (_SELECTOR_BITS - len(groups)) // (len(shapes) - done)))
        groups += [
            alike[n * len(alike) // bits : (n + 1) * len(alike) // bits] for n in range(bits)
        ]
    return [list(chain(*groups[bit::_SELECTOR_BITS])) for bit in range(_SELECTOR_BITS)][
        : len(groups)
    ]


def _accepting_all_of(headers: Sequence[Header]) -> Header:
    fields = zip(*headers, strict=True)
    return Header._make(tuple(set(chain(*field))) if all(field) else () for field in fields)


def compile_signatures(signature_set: SignatureSet, is_replay: bool = False) -> ChainImage:
    signatures, image = signature_set.signatures, ChainImage()
    entries = [signature for signature in signatures for _ in signature.headers]
    if len(entries) > const.MAX_SIGNATURES:
        raise BadInput(f"there are over {const.MAX_SIGNATURES} signatures, if <> counts twice")
    image.signatures, parameters = len(signatures), image.parameters
    parameters[const.SIGNATURES_DROP] = not signature_set.settings.dry_run
    parameters[const.RULE_ACTIONS] = len(image.words)
    image.words.extend((const.ACTION_LIMIT, ALERT_INTERVAL, ALERT_INTERVAL * (ALERT_BURST - 1)))
    steps = Counter(map(step_of, signatures))
    jobs = steps[const.STEP_WORKER] + steps[const.STEP_INLINE]
    first_worker = parameters[const.FIRST_WORKER_SIGNATURE] = len(signatures) - jobs
    parameters[const.FIRST_MODULE_SIGNATURE] = first_worker - steps[const.STEP_MODULE]
    parameters[const.WANTED_WORDS_USED] = (jobs + 63) // 64
    parameters[const.WORKERS] = signature_set.settings.workers if jobs else 0
    parameters[const.HOLDS_PACKETS] = signature_set.holds_packets() and not is_replay
    parameters[const.HAS_THRESHOLDS] = any(s.threshold and s.is_in_kernel for s in signatures)
    parameters[const.HAS_LINKS] = any(c.is_relative for s in signatures for c in s.contents)
    parameters[const.SIGNATURE_WORDS] = len(image.words)
    for each in signatures:
        image.words.extend((each.sid, *(each.threshold or (const.TYPE_NONE, 0, 0, 0))))
    _append_vectors(image, entries, [header for each in signatures for header in each.headers])
    _append_entries(image, signatures, _append_contents(image, entries))
    require_room(image.words, 0)
    return image


def _append_vectors(image: Image, entries: Sequence[Signature], headers: Sequence[Header]) -> None:
    vectors = Vectors(image, len(entries))
    _append_selecting_fields(vectors, const.DESTINATION_ROOT, headers)
    vectors.by_address(const.FIELD_SOURCE, const.SOURCE_ROOT, [each.src for each in headers])
    vectors.by_value(const.FIELD_HOP_LIMIT, 255, [each.ttl for each in headers])
    vectors.by_value(const.FIELD_SIZE, const.NO_SIZE, [each.size for each in headers])
    vectors.by_value(const.FIELD_FLOW, const.FLOW_VALUES - 1, [each.flow for each in headers])
    kinds = {
        const.NEEDS_PAYLOAD: (each.contents or each.pcres or each.module for each in entries),
        const.HAS_CONTENT: (each.contents for each in entries),
        const.NEEDS_NO_TRIGGER: (all(c.is_negated for c in each.contents) for each in entries),
    }
    for parameter, members in kinds.items():
        digits = "".join("1" if is_member else "0" for is_member in members)
        image.parameters[parameter] = vectors.place(int(digits[::-1], 2))


def _append_contents(image: ChainImage, entries: Sequence[Signature]) -> dict[Content, int]:
    """Appends the contents and their keys, and returns where each content's words are."""
    contents = dict.fromkeys(c.without_link() for each in entries for c in each.contents)
    keys = choose_keys(dict.fromkeys(content.text for content in contents))
    distinct = dict.fromkeys(key.symbols for key in keys.values())
    numbers = {symbols: number for number, symbols in enumerate(distinct, 1)}
    triggers = _triggers(entries, keys)
    automaton = Automaton(numbers, triggers.keys())
    image.automaton, words = automaton.rows, image.words
    image.marks = 1 + len(numbers) + len(contents)
    image.parameters[const.KEYS_BY_STATE] = len(words)
    words += automaton.longest_key

    key_words = array("Q", [0] * const.KEY_SIZE)
    for symbols, number in numbers.items():
        pairs = triggers.get(symbols, Counter())
        key_words.extend((automaton.suffixes[number], len(symbols), len(words), len(pairs)))
        words.extend(chain(*pairs.items()))
    image.parameters[const.KEYS] = len(words)
    words += key_words

    places = {}
    for mark, content in enumerate(contents, 1 + len(numbers)):
        places[content], key = len(words), keys[content.text]
        words.extend((mark, numbers[key.symbols], *_content_words(content, key)))
    return places


def _triggers(entries: Sequence[Signature], keys: dict[bytes, Key]) -> dict[bytes, Counter[int]]:
    """Returns the entries that each triggering key stands for, as bits by word."""
    choices = [[keys[c.text].symbols for c in e.contents if not c.is_negated] for e in entries]
    uses = Counter(chain(*choices))
    triggers: dict[bytes, Counter[int]] = defaultdict(Counter)
    for entry, symbols in enumerate(choices):
        if symbols:
            rarest = max(symbols, key=lambda each: (min(len(set(each)), 4), -uses[each], len(each)))
            triggers[rarest][entry // 64] |= 1 << entry % 64
    return triggers


def _values_and_masks(text: bytes, nocase: bool) -> list[int]:
    mask, padding = (
        text.translate(_NOCASE_MASK) if nocase else b"\xff" * len(text),
        bytes(-len(text) % 8),
    )
    pairs = zip(array("Q", text + padding), array("Q", mask + padding), strict=True)
    return [word for value, mask in pairs for word in (value & mask, mask)]


def _content_words(content: Content, key: Key) -> list[int]:
    """Returns a content's words in the table, from CONTENT_KEY_LENGTH on."""
    text, before = content.text, key.start + len(key.symbols) - 1
    end = min(content.offset + (content.depth or const.EBPH_PAYLOAD), const.EBPH_PAYLOAD)
    after, whole = len(text) - 1 - before, _values_and_masks(text, content.nocase)
    words = [len(key.symbols), *_values_and_masks(text[key.start : before + 1], content.nocase)]
    words += [content.offset + before, end - 1 - after, before, after]
    rest = content.least_rest, const.NO_SIZE if content.most_rest is None else content.most_rest
    return [*words, content.is_negated, *rest, len(whole) // 2, *whole]


def _links(contents: Sequence[Content], places: dict[Content, int]) -> Iterator[int]:
    """Yields the words of a link for each relative content, and for any that those start from."""
    first = None
    for content in contents:
        if content.is_relative:
            yield from (places[first], True, 0, 0) if first else ()
            first, distance = None, content.distance or 0
            least, most = distance + len(content.text), distance + (content.within or 1 << 32)
            yield from (places[content.without_link()], False, least & _WORD, most & _WORD)
        elif not content.is_negated:
            first = content


def _append_entries(
    image: Image, signatures: Sequence[Signature], places: dict[Content, int]
) -> None:
    entries = array("Q")
    for number, signature in enumerate(signatures):
        # Links cost more, so they are followed only if all that they need is somewhere.
        contents = [
            c.without_link() for c in signature.contents if not (c.is_relative and c.is_negated)
        ]
        # The likeliest to fail come first.
        contents.sort(key=lambda each: (each.is_negated, -len(each.text)))
        links, at = list(_links(signature.contents, places)), len(image.words)
        parts = (at, len(contents), at + len(contents), len(links) // const.LINK_SIZE)
        entries.extend((step_of(signature), number, *parts) * len(signature.headers))
        image.words.extend([*(places[content] for content in contents), *links])
    image.parameters[const.ENTRIES] = len(image.words)
    image.words += entries
