"""A request's method and path, from the start of what a proxy sent to its backend."""

import re

from ebph._text import decode

_HTTP = re.compile(rb"([A-Z]{3,16}) (\S+)")
_LONGEST = 300


def _variable(head: bytes, name: bytes) -> bytes | None:
    """Returns a variable's value in FastCGI, which has both lengths first, or in uwsgi."""
    before_name = re.escape(bytes([len(name)]))
    lengths = rb"(?:([\0-\x7f])|\x80\0(..))"
    if found := re.search(before_name + lengths + name, head, re.DOTALL):
        # In uwsgi the name's length has a second byte, and the value's comes after the name.
        if found[1] == b"\0":
            size = int.from_bytes(head[found.end() :][:2], "little")
            return head[found.end() + 2 :][:size]
        return head[found.end() :][: int.from_bytes(found[1] or found[2])]
    return None


def request_line(head: bytes) -> str | None:
    """Returns such as `GET /cart`. The query is left out, since it often holds a secret."""
    method, path = (
        found.groups()
        if (found := _HTTP.match(head))
        else (_variable(head, b"REQUEST_METHOD"), _variable(head, b"REQUEST_URI"))
    )
    if not method or not path:
        return None
    line = decode(method + b" " + path.partition(b"?")[0])
    return line[:_LONGEST] + "..." * (len(line) > _LONGEST)
