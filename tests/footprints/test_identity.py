"""Naming a service by its command line."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph.footprints import identity
from ebph.profiles.names import Name, Stamp

pytestmark = pytest.mark.host_only


def listener(*words, folder="/srv/shop"):
    arguments = list(map(os.fsencode, words))
    program = Name(0, 0, 0, Stamp(1, 1, 1), b"/usr/bin/" + arguments[0])
    return identity.of_listener(program, arguments, folder, 0)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("nginx -c /etc/other.conf", "/usr/bin/nginx"),
        ("node --require tracing app.js --port 80", "/srv/shop/app.js"),
        ("python3.11 -X dev -m uvicorn shop:app", "python3.11 -m uvicorn shop:app"),
        ("java -Xmx1g -jar lib/shop.jar", "/srv/shop/lib/shop.jar"),
        ("java -cp a.jar:b.jar org.shop.Main", "java org.shop.Main"),
        ("php-fpm8.2 -y /etc/pool.conf", "/usr/bin/php-fpm8.2"),
    ],
)
def test_a_listener_is_named_by_what_it_runs(command, name):
    assert listener(*command.split()).name == name


@pytest.mark.parametrize(
    "folder", ["/srv/{}/releases/{}", "/snap/{}/{}", f"/nix/store/{'a' * 30}{{1}}-{{0}}-1.{{1}}"]
)
def test_each_release_is_the_same_service(folder):
    places = (folder.format(name, number) for name in ("shop", "blog") for number in (41, 42))
    first, second, other, _ = (listener("node", "app.js", folder=each).key for each in places)
    assert first == second != other


def test_units_that_come_and_go_are_one_service_or_none():
    assert identity.of_unit("sshd@3-10.0.0.1:22-10.0.0.2:4000.service").name == "sshd@.service"
    assert identity.of_unit("ssh.service").name == "ssh.service"
    assert identity.of_unit("run-u12.service") is None
    assert identity.of_unit("containerd.service") is None


@given(
    st.sampled_from(["python3", "java", "node", "php"]),
    st.lists(
        st.binary(max_size=300) | st.sampled_from([b"-m", b"-jar", b"-c", b"-cp"]), max_size=5
    ),
)
def test_any_command_line_gives_a_name_that_can_be_stored(runtime, arguments):
    found = listener(runtime, *arguments)
    assert 0 < len(found.name) <= 200
    assert f"{found.key}{found.name}".encode()
