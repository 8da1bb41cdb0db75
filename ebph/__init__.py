"""ebpH, a host protection toolkit for Linux.

The only public module is `ebph.client`; the rest may change in any release.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
