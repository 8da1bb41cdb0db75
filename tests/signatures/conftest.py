"""The fixture that reads a text as a rule file."""

import pytest

from ebph.signatures.settings import SignatureSettings
from ebph.signatures.signature_set import SignatureSet
from ebph.signatures.sources import Sources


@pytest.fixture
def read(tmp_path):
    def catalog(content, **variables):
        (tmp_path / "a.rules").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        settings = SignatureSettings((tmp_path / "a.rules",), variables=tuple(variables.items()))
        return SignatureSet(settings, Sources(settings, {}))

    return catalog
