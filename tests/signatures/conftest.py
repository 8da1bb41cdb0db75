"""The fixtures that read a text as a rule file, and that load rules into the kernel."""

import pytest

from ebph.signatures.settings import SignatureSettings
from ebph.signatures.signature_set import SignatureSet
from ebph.signatures.sources import Sources
from tests.support.inspection import Bench


@pytest.fixture
def read(tmp_path):
    def catalog(content, **variables):
        (tmp_path / "a.rules").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        settings = SignatureSettings((tmp_path / "a.rules",), variables=tuple(variables.items()))
        return SignatureSet(settings, Sources(settings, {}))

    return catalog


@pytest.fixture
def chain(replay, tmp_path):
    def make(*rules, signatures=(), **section):
        (tmp_path / "test.rules").write_text("\n".join(rules))
        return replay(
            signatures={"files": [tmp_path / "test.rules"], **dict(signatures)}, **section
        )

    return make


@pytest.fixture
def bench(wall, tmp_path):
    return Bench(wall, tmp_path)
