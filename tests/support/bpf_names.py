"""The names that a BPF source file declares and uses, found without a compiler."""

import re

from ebph.kernel.loader.sources import without_comments

_DECLARATIONS = (
    r"^#define (\w+)",
    r"^(?:INLINE|static|int) [^(=]*?(\w+)\(",
    r"^((?:struct|union|enum) \w+) \{",
    r"^BPF_(?!F_TABLE|TABLE)\w+\((\w+)",
    r"^BPF_(?:F_)?TABLE\((?:[^,]+,){3} (\w+)",
)


def declared(source):
    text = without_comments(source)
    names = {name for pattern in _DECLARATIONS for name in re.findall(pattern, text, re.MULTILINE)}
    for members in re.findall(r"^enum (?:\w+ )?\{(.*?)\}", text, re.MULTILINE | re.DOTALL):
        names.update(re.findall(r"(?:^|,)\s*(\w+)", members))
    return names


def used(source):
    """Returns its types, constants, functions and maps. A variable is none of these."""
    text = re.sub(r"#include .*", "", without_comments(source))
    map_call = r"\.(?:lookup|update|insert|delete|call|ringbuf_\w+|redirect_map)\("
    kinds = rf"(?:struct|union|enum) \w+|[A-Z]\w+|\w+(?=\(|{map_call})"
    return set(re.findall(rf"(?<![\w.])(?<!->)(?:{kinds})", text))
