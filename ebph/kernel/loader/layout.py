"""The constants and structs of the headers in bpf/, read there so that they are stated once."""

import ast
import ctypes
import hashlib
import operator
import re
from collections.abc import Callable
from importlib.resources import files
from typing import Any

HEADERS: tuple[str, ...] = ("ebph.h", "firewall/firewall.h", "floods/floods.h", "timing/timing.h")
HEADERS += ("signatures/module.h", "signatures/signatures.h")
_INTEGERS = {
    "u8": ctypes.c_uint8,
    "u16": ctypes.c_uint16,
    "u32": ctypes.c_uint32,
    "u64": ctypes.c_uint64,
}
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Mult: operator.mul,
    ast.LShift: operator.lshift,
}
_DECLARATION = re.compile(r"#define (\w+) ([^\n]+)|(enum|struct) (\w+) \{(.*?)\};", re.DOTALL)
_FIELD = re.compile(r"(\w+) (\w+)(?:\[(.+?)\])?;")


class _Names:
    """Attributes that exist only once the header is read."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"no header declares {name}")


def source(name: str) -> str:
    return files("ebph._bpf").joinpath(name).read_text()


def without_comments(text: str) -> str:
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def _evaluate(expression: str | ast.expr, const: Any) -> int:
    match expression:
        case str():
            return _evaluate(ast.parse(expression.strip(), mode="eval").body, const)
        case ast.Constant(value=int(value)):
            return value
        case ast.Name(id=name):
            return int(getattr(const, name))
        case ast.BinOp(left=left, op=op, right=right):
            return _OPERATORS[type(op)](_evaluate(left, const), _evaluate(right, const))
    raise ValueError(f"cannot evaluate {ast.unparse(expression)} in a header")


def _declare_enum(body: str, const: Any) -> None:
    value = -1
    for member in body.split(","):
        name, _, expression = member.partition("=")
        value = _evaluate(expression, const) if expression else value + 1
        setattr(const, name.strip(), value)


def _declare_struct(name: str, body: str, const: Any, struct: Any) -> None:
    fields = []
    for kind, field, length in _FIELD.findall(body):
        element: Any = _INTEGERS.get(kind) or getattr(struct, kind)
        fields.append((field, element * _evaluate(length, const) if length else element))
    setattr(struct, name, type(name, (ctypes.Structure,), {"_fields_": fields}))


def read_header(text: str) -> tuple[Any, Any]:
    """Its constants and its structs."""
    const, struct = _Names(), _Names()
    for constant, expression, kind, name, body in _DECLARATION.findall(without_comments(text)):
        if constant:
            setattr(const, constant, _evaluate(expression, const))
        elif kind == "enum":
            _declare_enum(body, const)
        else:
            _declare_struct(name, body, const, struct)
    return const, struct


def c_string(field: Any) -> bytes:
    return bytes(field).partition(b"\0")[0]


def set_bytes(field: Any, data: bytes) -> None:
    memoryview(field).cast("B")[: len(data)] = data


def fingerprint(*sources: str) -> str:
    """Changes with the layouts in these files, so that no build misreads the maps of another."""
    text = without_comments("".join(map(source, sources)))
    return hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:16]


const, struct = read_header("".join(map(source, HEADERS)))
