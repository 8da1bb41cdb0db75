"""The signatures' settings: how they are shown, and why they are refused."""

import json

import pytest

from ebph._errors import BadInput
from ebph.daemon.features import SCHEMA

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
MODULE = {"sid": 1, "file": "/a.c", "sha256": "0" * 64}


def settings(**section):
    return SCHEMA.parse(json.dumps({"signatures": section}).encode(), "test")


def test_what_get_shows_can_be_set_again():
    module = MODULE | {"msg": "m", "proto": "udp", "dport": [53, "60-70"], "dst": "10.0.0.0/8"}
    first = settings(modules=[module], variables={"A": ["10.0.0.0/8", "!10.1.0.0/16"], "P": 80})
    shown = SCHEMA.show(first, "signatures")
    assert shown["signatures.variables"] == {"A": "[10.0.0.0/8,!10.1.0.0/16]", "P": "80"}
    assert settings(**{key.partition(".")[2]: value for key, value in shown.items()}) == first


@pytest.mark.parametrize(
    "section, named",
    [
        ({"modules": [{"sid": 1, "file": "/a.c"}]}, "sha256"),
        ({"modules": [MODULE, MODULE]}, "two modules"),
        ({"modules": [MODULE | {"file": "/a.so"}]}, ".py"),
        ({"modules": [MODULE | {"proto": "icmp", "dport": 1}]}, "ports"),
        ({"variables": {"HOME_NET": "10.0.0.0/33"}}, "HOME_NET"),
        ({"variables": {"HTTP_PORTS": "80-90"}}, "not a port"),
        ({"files": ["local.rules"]}, "full path"),
    ],
)
def test_bad_settings_are_named(section, named):
    with pytest.raises(BadInput, match=named):
        settings(**section)
