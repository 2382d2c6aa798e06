"""Loads libweft.so into Python, with the libraries that a bundle carries for it."""

import ctypes
import os
from ctypes import byref, c_char_p, c_long, c_void_p
from pathlib import Path

from machine import CARRIED_LIBRARIES

# From dlfcn.h.
LM_ID_NEWLM, RTLD_DI_LMID = -1, 1


def load_weft(library: Path, apart: bool) -> ctypes.CDLL:
    """weft takes a cuDNN that the process has loaded already. On a GPU that is PyTorch's, as it
    should be, but that one finds no simulated GPU. `apart` gives weft a link namespace of its own,
    where it sees none of PyTorch's libraries, and PyTorch none of the simulator's."""
    paths = [*CARRIED_LIBRARIES.glob("libprotobuf-c.so*"), library]
    if not apart:
        return [ctypes.CDLL(str(path)) for path in paths][-1]
    linker = ctypes.CDLL("libdl.so.2")
    linker.dlmopen.restype, linker.dlerror.restype = c_void_p, c_char_p
    namespace = c_long(LM_ID_NEWLM)
    for path in paths:
        handle = linker.dlmopen(namespace, bytes(path), os.RTLD_NOW)
        if not handle or linker.dlinfo(c_void_p(handle), RTLD_DI_LMID, byref(namespace)) != 0:
            raise OSError(f"{path} cannot be loaded: {linker.dlerror().decode()}")
    return ctypes.CDLL(str(library), handle=handle)
