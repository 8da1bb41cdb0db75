"""The monitor's programs compile for the other architecture too."""

import json
import subprocess
import sys

import pytest

from ebph.kernel.monitor import footprints, programs

pytestmark = pytest.mark.host_only


@pytest.mark.parametrize(
    ("source", "names"),
    [
        (programs.SOURCE, "on_call,on_switch,judge"),
        (footprints.SOURCE, "on_open_returned,on_file_opened,on_access_call"),
    ],
)
def test_the_arm64_branch_of_the_kernel_programs_compiles(workshop, source, names):
    """Against this kernel's offsets, with 0 for the fields that only arm64 has."""
    code = """if True:
        import platform
        platform.machine = lambda: "aarch64"
        from ebph.kernel.loader import bcc_compiler, btf
        offset = btf.KernelTypes.offset
        btf.KernelTypes.offset = lambda types, field: offset(types, field) or 0
        bcc_compiler.main()
    """
    command = [sys.executable, "-c", code, "cold", names, source]
    assert len(json.loads(subprocess.check_output(command))["programs"]) == 3
