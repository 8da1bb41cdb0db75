"""Writes ebph/kernel/loader/layout.pyi, which tells mypy the fields of the kernel's structs.

Run `python -m tests.support.layout_stub` after changing a header in bpf/.
"""

import ctypes
from pathlib import Path

from ebph.kernel.loader import layout

PATH = Path(layout.__file__).with_suffix(".pyi")
_START = """\
# Written by `python -m tests.support.layout_stub` from the headers in bpf/. Do not edit it.
import ctypes

class _NoSuchField: ...

class _Struct(ctypes.Structure):
    def __getattr__(self, name: str) -> _NoSuchField: ...

class _Constants:
    def __getattr__(self, name: str) -> int: ...

const: _Constants

class struct:
"""


def _type(kind, is_element=False):
    if issubclass(kind, ctypes.Array):
        return f"ctypes.Array[{_type(kind._type_, is_element=True)}]"
    if issubclass(kind, ctypes.Structure):
        return f"struct.{kind.__name__}"
    return f"ctypes.c_uint{8 * ctypes.sizeof(kind)}" if is_element else "int"


def fields_of(record):
    """Yields each field's name and type, also of those in an anonymous union."""
    for name, kind in record._fields_:
        yield from fields_of(kind) if issubclass(kind, ctypes.Union) else [(name, kind)]


def text():
    classes = (
        f"    class {name}(_Struct):\n"
        + "".join(f"        {field}: {_type(kind)}\n" for field, kind in fields_of(record))
        for name, record in sorted(vars(layout.struct).items())
    )
    return _START + "\n".join(classes)


if __name__ == "__main__":
    PATH.write_text(text())
