"""The structs and constants that Python reads agree with the C compiler."""

import ctypes
import subprocess

import pytest

from ebph.kernel.loader import sources
from ebph.kernel.loader.layout import const, struct
from tests.support import layout_stub

pytestmark = pytest.mark.host_only


def test_the_python_layouts_are_those_of_the_header():
    claims = [f"{name} == {value}ULL" for name, value in vars(const).items()]
    for name, layout in vars(struct).items():
        claims.append(f"sizeof(struct {name}) == {ctypes.sizeof(layout)}")
        claims += [
            f"__builtin_offsetof(struct {name}, {field}) == {getattr(layout, field).offset}"
            for field, _ in layout_stub.fields_of(layout)
        ]
    assert len(claims) > 200
    text = "".join(f'_Static_assert({claim}, "");\n' for claim in claims)
    headers = sources.expanded("common/shim.h", *sources.header_names())
    compiler = ["cc", "-fsyntax-only", "-xc", "-"]
    subprocess.run(compiler, input=headers + text, text=True, check=True)


def test_mypy_is_told_the_present_layouts():
    assert layout_stub.PATH.read_text() == layout_stub.text(), layout_stub.__doc__


def test_the_layouts_that_every_build_shares_are_unchanged():
    sizes = [ctypes.sizeof(layout) for layout in (struct.process_key, struct.hold, struct.stop)]
    assert sizes == [16, 80, 16]


def test_a_profiles_pairs_fit_one_32_kb_allocation():
    assert ctypes.sizeof(struct.pairs) + 128 <= 32768
