"""The arithmetic that fail2ban evaluates as Python. Here it is only parsed, and nothing is run."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Mapping

_LONGEST = 500
_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.LShift: lambda number, bits: number * math.pow(2, bits),
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    **{"float": float, "int": int, "abs": abs, "round": round, "min": min, "max": max},
    **{f"math.{name}": getattr(math, name) for name in ("exp", "log", "sqrt", "ceil", "floor")},
    **dict.fromkeys(("pow", "math.pow"), math.pow),
}


def evaluate(text: str, names: Mapping[str, float] | None = None) -> float:
    """Raises ValueError for anything but arithmetic. A result that is too large is infinite."""

    def value(node: ast.expr) -> float:
        match node:
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.Name() | ast.Attribute():
                return (names or {})[ast.unparse(node)]
            case ast.UnaryOp(sign, operand):
                return _OPERATORS[type(sign)](value(operand))
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                return float(_OPERATORS[type(sign)](value(left), value(right)))
            case ast.IfExp(condition, then, otherwise):
                return value(then if value(condition) else otherwise)
            case ast.Call(function, arguments, []):
                return float(_FUNCTIONS[ast.unparse(function)](*map(value, arguments)))
        raise ValueError

    try:
        with warnings.catch_warnings(action="ignore"):
            result = (
                value(ast.parse(text.strip(), mode="eval").body)
                if len(text) <= _LONGEST
                else math.nan
            )
    except OverflowError:
        return math.inf
    except (SyntaxError, ValueError, KeyError, TypeError, ZeroDivisionError, RecursionError):
        result = math.nan
    if math.isnan(result):
        raise ValueError(f"{text[:200]!r} is not arithmetic that ebpH can work out")
    return result
