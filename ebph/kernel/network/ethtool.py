"""What a network card does to packets before they are filtered."""

import ctypes
import fcntl
import os
import socket
import struct

_SIOCETHTOOL = 0x8946
_GET_FLAGS, _GET_GRO = 0x25, 0x2B
_RX_VLAN, _LRO = 1 << 8, 1 << 15


def _ask(index: int, question: int) -> int:
    """Returns 0 for a device that is gone, or has no answer."""
    value = (ctypes.c_uint32 * 2)(question)
    try:
        name = os.fsencode(socket.if_indextoname(index))
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
            request = struct.pack("16sP16x", name, ctypes.addressof(value))
            fcntl.ioctl(any_socket, _SIOCETHTOOL, request)
    except OSError:
        return 0
    return int(value[1])


def merges_packets(index: int) -> bool:
    return bool(_ask(index, _GET_GRO) or _ask(index, _GET_FLAGS) & _LRO)


def strips_vlan_tags(index: int) -> bool:
    return bool(_ask(index, _GET_FLAGS) & _RX_VLAN)
