"""Reading a list line by line: addresses in columns, under a header or not, and statements."""

import csv
import json
import re
from collections.abc import Callable

from ebph._addresses import Span, parse_span
from ebph.firewall.lists import records
from ebph.firewall.lists.records import as_span
from ebph.firewall.lists.statements import StatementReader
from ebph.firewall.lists.verdicts import (
    LONGEST_NOTE,
    ORDINARY_WORDS,
    Listed,
    Verdict,
    opposite,
    verdict_of_word,
)

LONGEST_LINE = 4096
_LONGEST_OF_MANY = 16 << 20  # nft and JSON may have all their entries on one line.
_HOLDS_MANY = re.compile(r"\s{0,99}(?:[g-z][^{]{0,200}|(?:add|def|ele)[^{]{0,200})?\{")
_COMMENT = re.compile(r"[#;]|//")
_COLUMN = re.compile(r"""[^\s,|"']+(?:\s*[-\u2013]\s*[0-9a-fA-F]*[.:][0-9a-fA-F.:]*[.:]\w*)?""")
_STARTS_AS_ADDRESS = re.compile(r"""["']?\[?(?:\d+\.|[0-9a-fA-F]{0,4}:[0-9a-fA-F]{0,4}:)""")
_STRAY_PART = re.compile(r"/.*|- ?[0-9]+")
_WITH_PORT = re.compile(r"(?:tcp|udp|sctp):\d+")
_UFW_STATUS = re.compile(r" (?:ALLOW|DENY|REJECT|LIMIT)(?: IN| OUT| FWD)?  +(?:Anywhere|\d+[.:])")
_HOSTS_FILE_ADDRESSES = ("0.0.0.0", "127.0.0.1")
_SEPARATORS = "\t,;|"
_BLANK = f' "{_SEPARATORS}'
_SEPARATOR = re.compile(f"[{_SEPARATORS}]")
_IN_NO_HEADER = re.compile(r"\d\.\d|[:{}=<]|^ip [a-z]*(?:addr|proto)\b")
_OBJECT = re.compile(r'\{\s*["}]')
_NO_IN_GEO = re.compile(r'\S+\s+(?:0|""|no|off|false);\s*')


class LineReader:
    """Reads the lines of one file, in order."""

    def __init__(self, whole_text: Callable[[], str]) -> None:
        self._statements = StatementReader(whole_text)
        self._header: list[str] = []
        self._separator = ""
        self._is_header_sure = False  # A comment may only look like one.

    @property
    def is_plain(self) -> bool:
        """Returns whether a line that is only an address means no more than that."""
        return not (self._is_header_sure or self._statements.verdict or self._statements.is_open)

    @property
    def is_cut_short(self) -> bool:
        """Returns whether a file that ends here ends inside a statement."""
        return self._statements.is_cut_short

    def read(self, line: str, complain: Callable[[str], None]) -> list[Listed]:
        """Raises ValueError for a line that it does not understand."""
        if len(line) >= (_LONGEST_OF_MANY if _HOLDS_MANY.match(line) else LONGEST_LINE):
            raise ValueError(f"the line is over {LONGEST_LINE} characters")
        indent = len(line) - len(line.lstrip())
        line = line.replace("\ufeff", "").strip()  # files that were joined keep their BOMs
        is_comment = _COMMENT.match(line) and not (
            self._is_header_sure and line[0] == self._separator
        )
        is_blank = not line.strip(" " if self._statements.is_open else _BLANK)
        if self._note_header(line, bool(is_comment)) or is_comment or is_blank:
            return []
        self._statements.start_line(indent)
        return self._entries(line, complain)

    def _entries(self, line: str, complain: Callable[[str], None]) -> list[Listed]:
        if self._statements.is_open:
            return self._statements.read(line)
        if _OBJECT.match(line):
            try:
                return records.entries_of_record(json.loads(line), complain)
            except (json.JSONDecodeError, RecursionError):
                raise ValueError("the line starts like JSON, but is not one whole object") from None
        is_address = _STARTS_AS_ADDRESS.match(line.lstrip(" \t,|"))
        is_row = self._header and (self._is_header_sure or not is_address)
        if is_row and len(cells := self._cells(line, self._separator)) > 1:
            return records.entries_of_row(self._header, cells, complain)
        if is_address:
            return [_in_columns(line, self._statements.verdict, complain)]
        return self._statements.read(line)

    @staticmethod
    def _cells(line: str, separator: str) -> list[str]:
        try:
            rows = csv.reader([line], delimiter=separator, skipinitialspace=True)
            return next(rows, []) if separator != " " else line.split()
        except csv.Error as error:
            raise ValueError(f"the row is malformed: {error}") from None

    def _note_header(self, line: str, is_comment: bool) -> bool:
        if len(line) > 1000 or _IN_NO_HEADER.search(line) or (is_comment and self._is_header_sure):
            return False
        line = line.lstrip("#;/ ") if is_comment else line
        separator = max(_SEPARATORS, key=line.count) if _SEPARATOR.search(line) else " "
        names = self._cells(line, separator)
        places = [place for place, name in enumerate(names) if records.names_address(name)]
        # A sentence may hold such a word too.
        if not places or (separator == " " and (is_comment or places[0])):
            return False
        needs_names = places[0] or any(map(records.changes_meaning, names[1:]))
        self._header, self._separator = (names, separator) if needs_names else ([], "")
        self._is_header_sure = bool(needs_names) and not is_comment
        return True


def _stated_verdict(line: str, columns: list[str], around: Verdict) -> Verdict:
    """A verdict is a whole cell, or in Postfix's tables the word after the address."""
    code = line.partition("#")[0].partition("//")[0]
    if _NO_IN_GEO.fullmatch(code):
        return opposite(around) or "allow"
    if "nomatch" in columns:
        return "exception"
    columns = [word for each in columns if (word := each.strip("()[]=>:-"))]
    word = "".join(columns[1:2])
    if verdict := verdict_of_word(word):
        is_plain = verdict == "allow" and word.lower() not in ORDINARY_WORDS - {"ok"}
        if is_plain or word.isupper() or len(columns) == 2:
            return verdict
    cells = (cell.strip(_BLANK).lower() for cell in _SEPARATOR.split(code)[1:])
    verdicts = (verdict_of_word(cell) for cell in cells if cell not in ORDINARY_WORDS)
    return next(filter(None, verdicts), around)


def _in_columns(line: str, verdict: Verdict, complain: Callable[[str], None]) -> Listed:
    data, *comment = _COMMENT.split(line, maxsplit=1)
    columns = _COLUMN.findall(data)
    span = parse_span(columns[0])
    if _STRAY_PART.fullmatch(" ".join(columns[1:])):
        raise ValueError(f"{' '.join(columns)[:60]!r} is neither ADDRESS/LENGTH nor FIRST-LAST")
    if columns[0] in _HOSTS_FILE_ADDRESSES and len(columns) > 1 and "." in columns[1]:
        raise ValueError("this is a line of a hosts file; ebpH blocks addresses, not names")
    if len(columns) > 1 and (_WITH_PORT.fullmatch(columns[1]) or _UFW_STATUS.search(data)):
        raise ValueError("this depends on a port or a destination, so it is left out")
    if len(columns) > 1 and (second := as_span(columns[1])):
        # DShield's form: the first address, the last, and the prefix length.
        whole = Span(span.version, span.first, second.last)
        if second.version == span.version and columns[2:3] == [str(whole.length)]:
            span = whole
        elif columns[1].startswith("255.") and (masked := as_span("/".join(columns[:2]))):
            span = masked
        else:
            complain(f"only {span} is read; write one entry a line, and a range as A-B")
    note = comment[0].strip()[:LONGEST_NOTE] if comment else ""
    return Listed(span, _stated_verdict(line, columns, verdict), note)
