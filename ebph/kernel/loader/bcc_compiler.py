"""Compiles with BCC, in a process of its own, so that LLVM's 100 MB leave with it.

Takes `hot` or `cold`, the programs wanted joined by commas, and the source file. After that, `-`
stands for a user's text on standard input. Prints what `objects` loads.
"""

import ctypes
import importlib.util
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

from ebph._errors import Failure
from ebph.kernel.loader.access_hooks import KERNEL_FUNCTIONS, access_macros
from ebph.kernel.loader.bcc_package import find_bcc
from ebph.kernel.loader.btf import KernelTypes
from ebph.kernel.loader.calls import call_macros
from ebph.kernel.loader.objects import PROGRAM_START
from ebph.kernel.loader.offsets import offset_macros
from ebph.kernel.loader.sources import expanded, source

_INCLUDED_BY_BCC = (
    "asm/page.h",
    "linux/bpf_common.h",
    "linux/log2.h",
    "linux/types.h",
    "linux/version.h",
    "uapi/linux/bpf.h",
    "uapi/linux/if_ether.h",
    "uapi/linux/if_packet.h",
)
# BCC optimises again after clang. One round is a fifth quicker, and gives slightly worse code.
_FLAGS = {"hot": (), "cold": (b"-Xclang", b"-disable-llvm-passes")}
# Of all the warnings, this is the one that would end in code that cannot load.
_FOR_USERS = """#pragma clang diagnostic ignored "-Wall"
#pragma clang diagnostic error "-Wimplicit-function-declaration"
"""
_LOAD_MAP = b"\x18"
_MAP_BY_DESCRIPTOR = 1


def _import_bcc() -> ModuleType:
    """Imports only this package from the system's directory, so a virtualenv stays isolated."""
    spec = importlib.util.spec_from_file_location("bcc", find_bcc() / "__init__.py")
    assert spec and spec.loader
    module = sys.modules["bcc"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _keep_only(programs: list[str], text: str) -> str:
    def unless_wanted(match: re.Match[str]) -> str:
        return match[0] if match[1] in programs else "INLINE " + match[0]

    return PROGRAM_START.sub(unless_wanted, text)


def _compile(lib: Any, text: str, heat: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        headers = dict.fromkeys(_INCLUDED_BY_BCC, "") | {"linux/kconfig.h": source("common/shim.h")}
        for name, content in headers.items():
            header = Path(folder, "include", name)
            header.parent.mkdir(parents=True, exist_ok=True)
            header.write_text(content)
        os.environ["BCC_KERNEL_SOURCE"] = folder
        # Newer BCCs warn about their own prelude, so the strictness starts after it.
        strict = '#pragma clang diagnostic error "-Wall"\n'
        flags = (ctypes.c_char_p * len(_FLAGS[heat]))(*_FLAGS[heat])
        # Not bcc.BPF(), which goes on to read all of /proc/kallsyms.
        module = lib.bpf_module_create_c_from_string(
            (strict + text).encode(), 0, flags, len(flags), True, None
        )
    if not module:
        raise Failure(
            "BCC could not compile the kernel code" + "; run as root" * bool(os.geteuid())
        )
    return module


def _describe(lib: Any, module: Any) -> dict[str, Any]:
    maps, names = {}, {}
    lib.bpf_num_tables.argtypes = [ctypes.c_void_p]
    lib.bpf_table_name.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    lib.bpf_table_name.restype = ctypes.c_char_p
    for getter in (lib.bpf_table_key_size_id, lib.bpf_table_leaf_size_id):
        getter.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    for table in range(lib.bpf_num_tables(module)):
        name = lib.bpf_table_name(module, table)
        names[lib.bpf_table_fd(module, name)] = name.decode()
        maps[name.decode()] = [
            lib.bpf_table_type_id(module, table),
            lib.bpf_table_key_size_id(module, table),
            lib.bpf_table_leaf_size_id(module, table),
            lib.bpf_table_max_entries_id(module, table),
            lib.bpf_table_flags_id(module, table),
        ]

    programs = {}
    for function in range(lib.bpf_num_functions(module)):
        name = lib.bpf_function_name(module, function)
        start, size = lib.bpf_function_start(module, name), lib.bpf_function_size(module, name)
        code = ctypes.string_at(start, size)
        references = [
            (at, names[int.from_bytes(code[at + 4 : at + 8], "little")])
            for at in range(0, size, 8)
            if code[at : at + 1] == _LOAD_MAP and code[at + 1] >> 4 == _MAP_BY_DESCRIPTOR
        ]
        programs[name.decode()] = {"code": code.hex(), "maps": references}
    return {"maps": maps, "programs": programs}


def main() -> None:
    heat, programs, file, *has_users_text = sys.argv[1:]
    try:
        types = KernelTypes()
        macros = offset_macros(types) | call_macros() | access_macros()
        text = "".join(f"#define {name} {value}\n" for name, value in macros.items())
        text += _keep_only(programs.split(","), expanded(file))
        if has_users_text:
            text += _FOR_USERS + sys.stdin.buffer.read().decode()
        lib = _import_bcc().lib
        described = _describe(lib, _compile(lib, text, heat))
    except Failure as error:
        sys.exit(str(error))
    described["exec_hook"] = types.function("bpf_lsm_bprm_check_security")
    described["functions"] = {name: types.function(name) for name in KERNEL_FUNCTIONS}
    print(json.dumps(described), flush=True)
    os._exit(0)  # spares LLVM's slow teardown


if __name__ == "__main__":
    main()
