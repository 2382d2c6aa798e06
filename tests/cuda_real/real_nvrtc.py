"""Compiles the programs that the simulator has dumped with NVIDIA's own NVRTC."""

import ctypes
import re
from pathlib import Path

ARCHITECTURES = (80, 90, 100)
WIDE_LOAD = re.compile(r"\bld\.global[.\w:]*\.(v4\.[a-z]32|v2\.[a-z]64)\b")


def strings(items: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(items))(*items)


class Nvrtc:
    def __init__(self, library: Path, builtins: Path) -> None:
        ctypes.CDLL(str(builtins))  # NVRTC opens it by its bare name
        self.library = ctypes.CDLL(str(library))
        self.wide: set[str] = set()  # the programs that load 16 bytes at a time, by folder name

    def text_of(self, program: ctypes.c_void_p, part: str) -> str:
        size = ctypes.c_size_t()
        getattr(self.library, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value + 1)
        getattr(self.library, f"nvrtcGet{part}")(program, text)
        return text.value.decode(errors="replace")

    def compile(self, folder: Path, architecture: int) -> tuple[str, str]:
        """The PTX of the program in `folder`, which is empty if it does not build, and the log."""
        source, given = folder / "program.cu", folder / "options.txt"
        headers = [path for path in set(folder.rglob("*")) - {source, given} if path.is_file()]
        names = strings([bytes(path.relative_to(folder)) for path in headers])
        texts = strings([path.read_bytes() for path in headers])
        options = [word for word in given.read_bytes().splitlines() if b"architecture" not in word]
        options += [b"--gpu-architecture=sm_%d" % architecture, b"--ptxas-options=-v"]

        program = ctypes.c_void_p()
        arguments = source.read_bytes(), b"kernel.cu", len(headers), texts, names
        if self.library.nvrtcCreateProgram(ctypes.byref(program), *arguments):
            return "", "nvrtcCreateProgram failed"
        status = self.library.nvrtcCompileProgram(program, len(options), strings(options))
        ptx = "" if status else self.text_of(program, "PTX")
        log = self.text_of(program, "ProgramLog")
        self.library.nvrtcDestroyProgram(ctypes.byref(program))
        return ptx, log

    def faults(self, folder: Path) -> list[str]:
        """A message about the first architecture for which the program fails or spills, if any."""
        for architecture in ARCHITECTURES:
            ptx, log = self.compile(folder, architecture)
            if WIDE_LOAD.search(ptx):
                self.wide.add(folder.name)
            spills = [int(count) for count in re.findall(r"(\d+) bytes spill", log)]
            if not ptx or not spills or any(spills):
                source = (folder / "program.cu").read_text()
                return [f"real NVRTC, sm_{architecture}:\n{source}\n{log}"]
        return []
