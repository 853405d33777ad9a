"""The C library's calls that Python may lack: on memory by address, on memfds, and a swap of folders."""

import ctypes
from ctypes import c_int, c_long, c_size_t, c_void_p

AT_FDCWD = -100
F_ADD_SEALS = 1033
F_SEAL_SHRINK, F_SEAL_GROW, F_SEAL_WRITE = 2, 4, 8
MAP_FAILED = c_void_p(-1).value
MAP_FIXED = 0x10
MFD_CLOEXEC, MFD_ALLOW_SEALING = 1, 2
MREMAP_MAYMOVE = 1
MREMAP_FIXED = 2
PROT_NONE = 0
RENAME_EXCHANGE = 2

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, c_long]
libc.mmap.restype = c_void_p
libc.mremap.argtypes = [c_void_p, c_size_t, c_size_t, c_int, c_void_p]
libc.mremap.restype = c_void_p
libc.munmap.argtypes = [c_void_p, c_size_t]
libc.mprotect.argtypes = [c_void_p, c_size_t, c_int]
libc.madvise.argtypes = [c_void_p, c_size_t, c_int]
libc.memcmp.argtypes = [c_void_p, c_void_p, c_size_t]
