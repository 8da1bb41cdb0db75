"""The layouts and call tables agree with the C compiler and the kernel's own headers."""

import ctypes
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ebph.kernel.loader import sources
from ebph.kernel.loader.calls import ARCHITECTURES, call_macros, call_names
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.programs import SOURCE
from tests.support import layout_stub

pytestmark = pytest.mark.host_only


def test_the_python_layouts_are_those_of_the_header():
    claims = [f"{name} == {value}ULL" for name, value in vars(const).items()]
    for name, layout in vars(struct).items():
        claims.append(f"sizeof(struct {name}) == {ctypes.sizeof(layout)}")
        claims += [
            f"__builtin_offsetof(struct {name}, {field}) == {getattr(layout, field).offset}"
            for field, _ in layout_stub.fields_of(layout)
        ]
    assert len(claims) > 200
    text = "".join(f'_Static_assert({claim}, "");\n' for claim in claims)
    headers = sources.expanded("common/shim.h", *sources.header_names())
    compiler = ["cc", "-fsyntax-only", "-xc", "-"]
    subprocess.run(compiler, input=headers + text, text=True, check=True)


def test_mypy_is_told_the_present_layouts():
    assert layout_stub.PATH.read_text() == layout_stub.text(), layout_stub.__doc__


def test_the_layouts_that_every_build_shares_are_unchanged():
    sizes = [ctypes.sizeof(layout) for layout in (struct.process_key, struct.hold, struct.stop)]
    assert sizes == [16, 80, 16]


def test_a_profiles_pairs_fit_one_32_kb_allocation():
    assert ctypes.sizeof(struct.pairs) + 128 <= 32768


def header_numbers(*flags):
    def preprocess(text, mode):
        return subprocess.check_output(["cc", "-E", mode, *flags, "-"], input=text, text=True)

    include = "#include <asm/unistd.h>\n"
    names = set(re.findall(r"#define __NR_(\w+)", preprocess(include, "-dM")))
    names -= {"syscalls", "arch_specific_syscall"}
    lines = preprocess(include + "".join(f'"{n}" __NR_{n}\n' for n in names), "-P")
    return {name: int(number) for name, number in re.findall(r'"(\w+)" (\d+)', lines)}


def test_the_arm64_table_matches_the_kernels_headers():
    numbers = header_numbers("-nostdinc", "-I/usr/aarch64-linux-gnu/include")
    del numbers["nfsservctl"]  # has a number, but was gone before arm64 came
    assert len(numbers) > 290
    assert {name: call_names("arm64").index(name) for name in numbers} == numbers
    assert call_names("arm64")[const.CALLS_32 + 119] == "arm:sigreturn"
    assert call_macros("arm64")["CALL_MMAP"] == str(numbers["mmap"])
    assert f"== {numbers['rt_sigreturn']} " in call_macros("arm64")["IS_SIGRETURN(call)"]


def test_this_machines_table_matches_the_kernels_headers():
    numbers = header_numbers()
    common = numbers.keys() & set(call_names())
    assert len(common) > 290
    assert all(call_names()[numbers[name]] == name for name in common)


def test_io_uring_operations_match_the_kernels_header():
    header = Path("/usr/include/linux/io_uring.h").read_text()
    operations = re.findall(r"^\tIORING_OP_(\w+),", header, re.MULTILINE)[:-1]
    named = call_names()[const.CALLS_URING :]
    assert [f"io_uring:{name.lower()}" for name in operations[:60]] == list(
        named[: len(operations)][:60]
    )


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_call_id_has_its_own_name(arch):
    assert len(set(call_names(arch))) == const.CALL_IDS


def test_the_arm64_branch_of_the_kernel_programs_compiles(workshop):
    """Against this kernel's offsets, with 0 for the fields that only arm64 has."""
    code = """if True:
        import platform
        platform.machine = lambda: "aarch64"
        from ebph.kernel.loader import bcc_compiler, btf
        offset = btf.KernelTypes.offset
        btf.KernelTypes.offset = lambda types, field: offset(types, field) or 0
        bcc_compiler.main()
    """
    command = [sys.executable, "-c", code, "cold", "on_call,on_switch,judge", SOURCE]
    assert len(json.loads(subprocess.check_output(command))["programs"]) == 3
