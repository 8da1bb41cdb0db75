"""The rules of the source's layout that import-linter and ruff cannot state."""

import ast
import re
from collections import Counter

import pytest

from ebph.daemon.features import FEATURES
from tests.support.harness import REPOSITORY

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
MODULES = {
    str(path.relative_to(REPOSITORY)): ast.parse(path.read_text())
    for folder in ("ebph", "cli")
    for path in sorted((REPOSITORY / folder).rglob("*.py"))
}
CLASSES = [
    (name, node)
    for name, module in MODULES.items()
    for node in ast.walk(module)
    if isinstance(node, ast.ClassDef)
]


def test_every_module_and_class_has_a_docstring():
    assert [name for name, module in MODULES.items() if not ast.get_docstring(module)] == []
    assert [f"{name}: {each.name}" for name, each in CLASSES if not ast.get_docstring(each)] == []


def test_no_name_stands_for_two_classes():
    counts = Counter(node.name.lstrip("_") for _, node in CLASSES)
    assert [name for name, count in counts.items() if count > 1] == []


def test_the_daemon_stays_small():
    assert len([name for name in MODULES if name.startswith("ebph/daemon/")]) <= 15


def test_every_folder_with_a_feature_is_in_the_list():
    folders = {name.split("/")[1] for name in MODULES if re.fullmatch(r"ebph/\w+/feature.py", name)}
    assert folders == {feature.__module__.split(".")[1] for feature in FEATURES} - {"daemon"}


def test_the_tests_mirror_the_folders_of_the_source():
    ours = {path.parent.name for path in REPOSITORY.glob("ebph/*/__init__.py")} | {"cli"}
    tested = {
        path.relative_to(REPOSITORY).parts[1] for path in REPOSITORY.glob("tests/*/**/test_*.py")
    }
    assert tested == ours | {"system"}
