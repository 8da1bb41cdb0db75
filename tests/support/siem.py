"""Checking events against the published schemas of ECS and OCSF."""

import functools
import ipaddress
import json
import subprocess
from datetime import datetime
from pathlib import Path

from ebph.events import ecs, ocsf

ECS_PACKAGE = Path(__file__).parents[2] / ".peers/ecs/package/generated/ecs_flat.js"
_TYPES = {"long": int, "boolean": bool} | dict.fromkeys(
    ("keyword", "wildcard", "match_only_text", "constant_keyword", "ip", "date"), str
)


@functools.cache
def ecs_fields():
    script = "console.log(JSON.stringify(require(process.argv[1]).EcsFlat))"
    return json.loads(subprocess.check_output(["node", "-e", script, ECS_PACKAGE]))


@functools.cache
def ocsf_validator():
    from jsonschema import Draft202012Validator
    from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

    classes = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=ocsf.VERSION))
    profiles = ["host", "security_control"]
    return Draft202012Validator(classes.get_class_schema("detection_finding", profiles))


def flattened(document, prefix=""):
    for name, value in document.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def check_ecs(document):
    fields = dict(flattened({name: value for name, value in document.items() if name != "ebph"}))
    assert {"@timestamp", "ecs.version", "event.kind"} <= fields.keys()
    for name, value in fields.items():
        definition = ecs_fields()[name]
        assert isinstance(value, list) == ("array" in definition["normalize"]), name
        allowed = [each["name"] for each in definition.get("allowed_values", ())]
        for item in value if isinstance(value, list) else [value]:
            assert type(item) is _TYPES[definition["type"]], name
            assert not allowed or item in allowed, name
            {"ip": ipaddress.ip_address, "date": datetime.fromisoformat}.get(
                definition["type"], str
            )(item)
    categories = {each["name"]: each for each in ecs_fields()["event.category"]["allowed_values"]}
    expected = [categories[each]["expected_event_types"] for each in fields["event.category"]]
    assert all(any(each in types for types in expected) for each in fields["event.type"])


def check_ocsf(document):
    ocsf_validator().validate(document)
    assert document["type_uid"] == 100 * document["class_uid"] + document["activity_id"]


def check(event):
    check_ocsf(ocsf.convert(event))
    if ECS_PACKAGE.exists():
        check_ecs(ecs.convert(event))
