"""Reading the configuration, its errors, `get` and `set`, and the manual's list of settings."""

import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.noise.kinds import anchors
from ebph._errors import BadInput
from ebph.daemon.features import SCHEMA
from tests.support.harness import REPOSITORY
from tests.support.strategies import JSON

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("profiles:\n  normal_wiat: 1d", r"f:2: .*did you mean 'profiles.normal_wait'"),
        ("\n\nprofile: {}", r"f:3: .*did you mean 'profiles'"),
        ("profiles: {delay_factor: 1}", r"f:1: .*did you mean 'response.delay_factor'"),
        ("profiles:\n  normal_wait: 7", r"f:2: profiles.normal_wait: '7' is not a duration"),
        ("response:\n  deny_exec_lfc: 0", r"f:2: .*from 1 to 128, or never"),
        ("log:\n  keep:\n", r"f:2: log.keep: the value is missing"),
        ("log:\n  keep: 1\n  keep: 2", r"f:3: 'keep' is already set on line 2"),
        ("log:\n\tkeep: 1", r"f:2: .*indent with spaces"),
        ("programs:\n- exe: /a\n  mdoe: report", r"f:3: .*did you mean 'mode'"),
        ("programs:\n- {mode: ignore}", r"f:2: .*needs `exe` or `unit`"),
        ("programs:\n- {exe: nginx}", r"f:2: .*not a full path"),
        ("programs:\n- {unit: 'a@*'}", r"f:2: .*exact name"),
        ("- 1", r"f:1: expected `key: value`"),
    ],
)
def test_configuration_errors_give_file_line_and_remedy(text, message):
    with pytest.raises(BadInput, match=message):
        SCHEMA.parse(text.encode(), "f")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_configuration_as_editors_save_it(encoding):
    text = "# note\r\nprofiles:\r\n  anomaly_limit: 010\r\nresponse:\r\nprograms:\r\n"
    assert SCHEMA.parse(text.encode(encoding), "f") == SCHEMA.defaults() | {
        "profiles.anomaly_limit": 10
    }


@given(
    st.binary(max_size=60) | st.text('profiles:{}[]&*!|>-?, \n"\\U0', max_size=40).map(str.encode)
)
def test_any_configuration_is_read_or_refused_cleanly(content):
    try:
        assert SCHEMA.parse(content, "f").keys() == SCHEMA.settings.keys()
    except BadInput as error:
        assert str(error).startswith("f:")


@given(
    st.sampled_from(sorted(SCHEMA.settings)), JSON | st.sampled_from(["never", "1.5", "3h", "on"])
)
def test_what_set_accepts_get_gives_back_as_valid_yaml(key, value):
    default = json.dumps(SCHEMA.show(SCHEMA.defaults(), key))  # `set` may refuse no default
    assert SCHEMA.with_value(SCHEMA.defaults(), key, default) == SCHEMA.defaults()
    try:
        changed = SCHEMA.with_value(SCHEMA.defaults(), key, value)
    except BadInput:
        return
    assert SCHEMA.parse(yaml.safe_dump(SCHEMA.show(changed)).encode(), "f") == changed


def test_the_manual_lists_every_setting_and_its_examples_are_valid():
    page = (REPOSITORY / "docs/configuration.md").read_text()
    for key, setting in SCHEMA.settings.items():
        default = re.sub("[\"']", "", json.dumps(setting.kind.show(setting.default)))
        assert f"| `{key}` | `{default}` | {setting.help} |" in page
    for page in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")):
        for example in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL):
            assert SCHEMA.parse(example.encode(), page.name)


@pytest.mark.parametrize("key", ["jails.ssh.regex", "jails.ssh", "programs", "firewall.block"])
@pytest.mark.parametrize("text", [anchors(), anchors(40), "&self [*self]", "[" * 5000])
def test_values_that_stand_for_billions_are_refused(key, text):
    with pytest.raises(BadInput, match=r"anchors repeat too much|not valid YAML"):
        SCHEMA.with_value(SCHEMA.defaults(), key, text)
    with pytest.raises(BadInput, match=r"anchors repeat too much|nested too deeply"):
        SCHEMA.parse(f"{key}: {text}".encode(), "f")


def test_anchors_may_share_a_long_list_among_many_rules():
    addresses = ", ".join(f"192.0.{number // 250}.{number % 250}" for number in range(1000))
    rules = f"[{{action: pass, src: &ours [{addresses}]}}" + ", {action: drop, src: *ours}" * 20
    assert len(SCHEMA.parse(f"firewall.rules: {rules}]".encode(), "f")["firewall.rules"]) == 21
