from hypothesis import given
from hypothesis import strategies as st

from ebph.profiles.request_lines import request_line

METHODS = st.sampled_from(["GET", "POST", "PROPFIND"])
PATHS = st.from_regex(r"/[a-z0-9/%._-]{0,200}", fullmatch=True)
QUERIES = st.from_regex(r"(\?[a-z=&?]{0,50})?", fullmatch=True)


def fastcgi(name, value):
    size = bytes([len(value)]) if len(value) < 128 else (len(value) | 1 << 31).to_bytes(4)
    return bytes([len(name)]) + size + name + value


def uwsgi(name, value):
    return b"".join(len(each).to_bytes(2, "little") + each for each in (name, value))


@given(METHODS, PATHS, QUERIES, st.sampled_from([None, fastcgi, uwsgi]))
def test_each_protocol_gives_the_method_and_the_path(method, path, query, pair):
    variables = {"HTTP_HOST": "shop", "REQUEST_URI": path + query, "REQUEST_METHOD": method}
    head = (
        b"\1\4\0\1" + b"".join(pair(name.encode(), v.encode()) for name, v in variables.items())
        if pair
        else f"{method} {path}{query} HTTP/1.1\r\nCookie: secret\r\n".encode()
    )
    assert request_line(head) == f"{method} {path}"


@given(st.sampled_from([b"", b"GET /", b"\x0e\x03REQUEST_METHODGET\x0b"]), st.binary(max_size=1016))
def test_any_bytes_give_a_short_text_or_nothing(start, rest):
    line = request_line(start + rest) or ""
    assert len(line.encode("utf-8").decode()) <= 303 and "?" not in line
