"""Reading the defines, enums and structs of a C header as Python values and ctypes."""

import ast
import ctypes
import operator
import re
from collections.abc import Callable
from typing import Any

from ebph.kernel.loader.sources import without_comments

_INTEGERS = {
    "u8": ctypes.c_uint8,
    "u16": ctypes.c_uint16,
    "u32": ctypes.c_uint32,
    "u64": ctypes.c_uint64,
}
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.LShift: operator.lshift,
}
_DECLARATION = re.compile(
    r"#define (\w+) ([^\n]+)|(enum|struct) (\w+) \{((?:[^{}]|\{[^{}]*\})*)\};"
)
_FIELD = re.compile(r"union \{([^{}]*)\};|(\w+) (\w+)(?:\[(.+?)\])?;")


class _Names:
    """A namespace whose attributes come from a header."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"no header declares {name}")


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


def _layout(name: str, base: type, body: str, const: Any, struct: Any) -> type:
    fields: list[tuple[str, type]] = []
    unions: list[str] = []
    for union, kind, field, length in _FIELD.findall(body):
        if union:
            unions.append(f"_union{len(unions)}")
            fields.append((unions[-1], _layout(name, ctypes.Union, union, const, struct)))
        else:
            element: Any = _INTEGERS.get(kind) or getattr(struct, kind)
            fields.append((field, element * _evaluate(length, const) if length else element))
    return type(name, (base,), {"_anonymous_": unions, "_fields_": fields})


def read_header(text: str) -> tuple[Any, Any]:
    """Returns the constants and the structs that the text declares."""
    const, struct = _Names(), _Names()
    for constant, expression, kind, name, body in _DECLARATION.findall(without_comments(text)):
        if constant:
            setattr(const, constant, _evaluate(expression, const))
        elif kind == "enum":
            _declare_enum(body, const)
        else:
            setattr(struct, name, _layout(name, ctypes.Structure, body, const, struct))
    return const, struct


def c_string(field: Any) -> bytes:
    return bytes(field).partition(b"\0")[0]


def set_bytes(field: Any, data: bytes) -> None:
    memoryview(field).cast("B")[: len(data)] = data
