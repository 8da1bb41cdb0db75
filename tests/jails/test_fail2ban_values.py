"""Durations, ports and options as fail2ban's files write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput
from ebph._times import SECOND
from ebph.jails import fail2ban_values
from ebph.jails.fail2ban_ini import Layers, replace_tags, split_options

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
UNITS = {"s": 1, "m": 60, "mins": 60, "h": 3600, "hours": 3600, "d": 86400, "w": 604800}


@st.composite
def valid_durations(draw):
    """Returns a text such as `(2*30m + 1d)`, and the nanoseconds that it means."""
    term = st.tuples(st.integers(1, 3), st.integers(0, 99), st.sampled_from(sorted(UNITS)))
    terms = draw(st.lists(term, min_size=1, max_size=3))
    written = (f"{times}*" * (times > 1) + f"{amount}{unit}" for times, amount, unit in terms)
    text = draw(st.sampled_from([" ", "+", " + "])).join(written)
    seconds = sum(times * amount * UNITS[unit] for times, amount, unit in terms)
    return draw(st.sampled_from(["{}", "({})", "{} # why"])).format(text), seconds * SECOND


@st.composite
def valid_ports(draw):
    """Returns a text such as `ssh, 80:90`, and its ranges. None of them means every port."""
    port, dash = st.integers(2, 65535), draw(st.sampled_from(":-"))
    item = (
        st.sampled_from([("ssh", (22, 22)), ("HTTPS", (443, 443))])
        | port.map(lambda number: (str(number), (number, number)))
        | st.tuples(port, port).map(sorted).map(lambda x: (f"{x[0]}{dash}{x[1]}", tuple(x)))
    )
    texts, ranges = zip(*draw(st.lists(item, min_size=1, max_size=3)), strict=True)
    return draw(st.sampled_from([",", ", ", " "])).join(texts), ranges


@st.composite
def valid_options(draw):
    """Returns a text such as `sshd[a="b,c"]`, and the name and the options in it."""
    name, quote = draw(st.text("ab-", min_size=1, max_size=5)), draw(st.sampled_from("\"'"))
    values = st.text("a[]=, ", max_size=6).map(str.strip)
    options = draw(st.dictionaries(st.text("ab.", min_size=1, max_size=3), values, max_size=3))
    listed = ", ".join(f"{key}={quote}{value}{quote}" for key, value in options.items())
    return f"{name}[{listed}]" if options else name, (name, options)


@given(
    st.text("0123456789 *+-.dhmwy()_", max_size=10),
    st.text("a[]=,\"' ", max_size=10),
    valid_durations(),
    valid_ports(),
    valid_options(),
)
def test_any_fail2ban_value_is_read_or_refused(
    duration, options, a_duration, some_ports, some_options
):
    for parse, text, (valid_text, meaning) in (
        (fail2ban_values.duration, duration, a_duration),
        (fail2ban_values.ports, duration, some_ports),
        (split_options, options, some_options),
    ):
        assert parse(valid_text) == meaning
        try:
            assert parse(text) is not None
        except (ValueError, BadInput) as error:
            assert " is " in str(error) or "backwards" in str(error)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("600", 600),
        ("10m", 600),
        ("1d 12h", 129600),
        ("2w", 1209600),
        ("60 * 60*24", 86400),
        ("5 mins", 300),
        ("1mo", 2629800),
        ("1D12H", 129600),
        ("1h - 90/3", 3570),
        ("010", 10),
    ],
)
def test_fail2bans_durations(text, seconds):
    assert fail2ban_values.duration(text) == seconds * SECOND


@pytest.mark.parametrize("innermost", ["", "x", "x" * 100_000])
def test_substitutions_that_stand_for_billions_are_refused(tmp_path, innermost):
    levels = [f"v{number} = " + f"%(v{number - 1})s" * 10 for number in range(1, 15)]
    (tmp_path / "jail.conf").write_text("\n".join(["[ssh]", f"v0 = {innermost}", *levels]))
    with pytest.raises(BadInput, match=r"v14 (takes over|grows to over)"):
        Layers(tmp_path, "jail").get("ssh", "v14")
    tags = {f"v{number}": f"<v{number - 1}>" * 10 for number in range(1, 15)} | {"v0": innermost}
    with pytest.raises(BadInput, match=r"regex (takes over|grows to over)"):
        replace_tags("regex", "<v14>", tags.get)


def test_includes_and_earlier_values_that_multiply_are_refused(tmp_path):
    for number in range(30):
        twice = f"{number + 1}.conf {number + 1}.conf"
        (tmp_path / f"{number}.conf").write_text(f"[INCLUDES]\nbefore = {twice}\n")
    with pytest.raises(BadInput, match="includes files over 256 times"):
        Layers(tmp_path, "0")
    (tmp_path / "jail.d").mkdir()
    for number in range(15):
        value = "%(known/port)s" * 10 if number else "22"
        (tmp_path / f"jail.d/{number:02}.conf").write_text(f"[ssh]\nport = {value}\n")
    with pytest.raises(BadInput, match="port grows to over"):
        Layers(tmp_path, "jail")
