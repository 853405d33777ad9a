"""The C library's calls on memory, which Python's `mmap` module does not offer by address."""

import ctypes
from ctypes import c_int, c_long, c_size_t, c_void_p

MAP_FAILED = c_void_p(-1).value
MREMAP_MAYMOVE = 1
MREMAP_FIXED = 2
PROT_NONE = 0

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, c_long]
libc.mmap.restype = c_void_p
libc.mremap.argtypes = [c_void_p, c_size_t, c_size_t, c_int, c_void_p]
libc.mremap.restype = c_void_p
libc.munmap.argtypes = [c_void_p, c_size_t]
libc.mprotect.argtypes = [c_void_p, c_size_t, c_int]
libc.memcmp.argtypes = [c_void_p, c_void_p, c_size_t]
