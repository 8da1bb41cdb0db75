"""Users' files, however they are packed, encoded and cut into lines."""

import bz2
import functools
import gzip
import io
import lzma
import random
import subprocess
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput
from ebph._files import Damaged, LineTooLong, Unpacked, as_text, blocks_of_lines, open_input
from ebph.profiles.traces import read_traces

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


def with_zstd(content):
    return subprocess.check_output(["zstd", "--stdout"], input=content)


PACKERS = {
    "gzip": gzip.compress,
    "xz": lzma.compress,
    "zstd": with_zstd,
    **{f"bzip2 -{n}": functools.partial(bz2.compress, compresslevel=n) for n in (1, 9)},
}
ENCODERS = st.sampled_from(
    [
        str.encode,
        *(
            lambda text, name=name: f"\ufeff{text}".encode(name)
            for name in ("utf-8", "utf-16-le", "utf-16-be")
        ),
    ]
)
LINE = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\ufeff"), max_size=12)


def content_of(packed):
    return b"".join(Unpacked(io.BytesIO(packed)).pieces())


@pytest.mark.parametrize("pack", [bytes, *PACKERS.values()], ids=["plain", *PACKERS])
@pytest.mark.parametrize("name", ["trace", "trace.gz", "trace.xz"])
def test_the_content_decides_how_it_is_unpacked_and_not_the_name(tmp_path, pack, name):
    (tmp_path / name).write_bytes(pack(b"a\tread write\n"))
    with open_input(str(tmp_path / name)) as file:
        assert list(read_traces(file, name)) == [("a", ["read", "write"])]


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_files_that_were_joined_are_read_whole(pack):
    assert content_of(pack(b"one ") + pack(b"two")) == b"one two"


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_a_file_that_is_cut_short_or_corrupt_is_never_taken_for_whole(pack):
    packed = pack(random.Random(1).randbytes(2000))
    for place in range(12, len(packed) - 12, 97):
        flipped = packed[:place] + bytes([packed[place] ^ 0x10]) + packed[place + 1 :]
        for damaged in (packed[:place], flipped):
            with pytest.raises(Damaged):
                content_of(damaged)


@pytest.mark.parametrize("size", [1, 100, 1000])
def test_every_whole_piece_before_a_cut_is_read(size):
    content = random.Random(1).randbytes(20_000)
    packed = gzip.compress(content)[:15_000]
    whole = len(zlib.decompressobj(wbits=31).decompress(packed))
    read = []
    with pytest.raises(Damaged):
        read.extend(Unpacked(io.BytesIO(packed)).pieces(size))
    assert b"".join(read) == content[: whole - whole % size]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(BadInput, match=f"cannot read {tmp_path}/none: No such file"):
        open_input(f"{tmp_path}/none")


@given(LINE, ENCODERS)
def test_a_byte_order_mark_is_honoured_and_dropped(text, encode):
    assert as_text(encode(text)) == text


@given(st.lists(LINE), st.sampled_from(["\n", "\r\n", "\r"]), ENCODERS, st.integers(1, 9), LINE)
def test_lines_are_the_same_wherever_the_pieces_are_cut(lines, end, encode, size, unfinished):
    content = encode("".join(line + end for line in lines) + unfinished)
    pieces = (content[at : at + size] for at in range(0, len(content), size))
    read = [line for block in blocks_of_lines(pieces, 100) for line in block]
    assert read == lines + [unfinished] * bool(unfinished)


def test_an_endless_line_is_refused():
    with pytest.raises(LineTooLong):
        list(blocks_of_lines(iter(lambda: b"x" * 100, None), 1000))
