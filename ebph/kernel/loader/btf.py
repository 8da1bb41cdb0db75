"""Field offsets and hooks of the running kernel, from its BTF."""

import ctypes
import os
from ctypes import POINTER, c_char_p, c_uint32, c_void_p
from pathlib import Path

from ebph._errors import Failure
from ebph.kernel.loader.libbpf import library

VMLINUX = Path("/sys/kernel/btf/vmlinux")
_STRUCT, _UNION, _FUNCTION = 4, 5, 12


class KernelTypes:
    """Looks up structs and functions in the running kernel's BTF."""

    def __init__(self) -> None:
        self._libbpf = library()
        self._libbpf.btf__parse.restype = c_void_p
        self._libbpf.btf__type_by_id.restype = POINTER(c_uint32)
        self._libbpf.btf__name_by_offset.restype = c_char_p
        self._btf = c_void_p(self._libbpf.btf__parse(bytes(VMLINUX), None))
        if not self._btf:
            reason = os.strerror(ctypes.get_errno())
            raise Failure(f"libbpf cannot read {VMLINUX} ({reason}); install a newer libbpf")

    def _find(self, name: str, kind: int) -> int:
        return max(0, int(self._libbpf.btf__find_by_name_kind(self._btf, name.encode(), kind)))

    def _member(self, type_id: int, name: bytes) -> tuple[int, int] | None:
        """Returns the byte offset and type of a member, which may be inside an anonymous one."""
        words = self._libbpf.btf__type_by_id(
            self._btf, self._libbpf.btf__resolve_type(self._btf, type_id)
        )
        if not words or words[1] >> 24 & 0x1F not in (_STRUCT, _UNION):
            return None
        for start in range(3, 3 + 3 * (words[1] & 0xFFFF), 3):
            name_offset, member_type, bits = words[start : start + 3]
            offset = (bits & 0xFFFFFF) // 8
            if name_offset:
                if self._libbpf.btf__name_by_offset(self._btf, name_offset) == name:
                    return offset, member_type
            elif inner := self._member(member_type, name):
                return offset + inner[0], inner[1]
        return None

    def offset(self, field: str) -> int | None:
        """Returns the offset of `struct.member.member`, or the size of a bare `struct`."""
        struct, *members = field.split(".")
        type_id, total = self._find(struct, _STRUCT), 0
        if not type_id:
            return None
        if not members:
            return int(self._libbpf.btf__type_by_id(self._btf, type_id)[2])
        for member in members:
            found = self._member(type_id, member.encode())
            if not found:
                return None
            total, type_id = total + found[0], found[1]
        return total

    def struct(self, name: str) -> int:
        """Returns the struct's BTF id, or 0 if this kernel has none of that name."""
        return self._find(name, _STRUCT)

    def function(self, name: str) -> int:
        """Returns the function's BTF id, or 0 if this kernel has none of that name."""
        return self._find(name, _FUNCTION)
