"""The constants and structs of the headers in bpf/, read there so that they are stated once.

layout.pyi tells mypy their fields. `python -m tests.support.layout_stub` writes it.
"""

from ebph.kernel.loader.headers import read_header
from ebph.kernel.loader.sources import header_names, with_includes

const, struct = read_header("".join(with_includes(*header_names()).values()))
