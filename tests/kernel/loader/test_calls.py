"""The tables of system calls agree with the kernel's own headers."""

import re
import subprocess
from pathlib import Path

import pytest

from ebph.kernel.loader.calls import ARCHITECTURES, call_macros, call_names
from ebph.kernel.loader.layout import const

pytestmark = pytest.mark.host_only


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
