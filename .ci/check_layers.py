"""Check that C files include only what their top-level folder may depend on."""

import argparse
import os
import re
from collections.abc import Iterator
from pathlib import Path

PUBLIC_HEADERS = ("api/weft.h", "api/mpi/weft_mpi.h")
LIBRARY = ("graph", "onnx", "passes", "kernels", "executor", "api")

# Besides its own files: the folders, or single headers, that each folder may include.
MAY_INCLUDE: dict[str, tuple[str, ...]] = {
    "graph": (),
    "onnx": ("graph",),
    "passes": ("graph",),
    "kernels": ("graph",),
    "executor": ("graph", "kernels"),
    "api": LIBRARY,
    "tools": PUBLIC_HEADERS,
    "examples": PUBLIC_HEADERS,
    "tests": (*LIBRARY, "tools"),
}

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def locate(name: str, includer: Path) -> Path | None:
    """The project's file that an include names, or None for a header from elsewhere."""
    for folder in (includer.parent, Path(), Path("api"), Path("api/mpi")):
        if (folder / name).is_file():
            return Path(os.path.relpath(folder / name))
    return None


def violations(file: Path) -> Iterator[str]:
    folder = file.parts[0]
    if folder not in MAY_INCLUDE:
        yield f"{file}: no rule says what {folder} may include"
        return
    allowed = (folder, *MAY_INCLUDE[folder])
    for number, line in enumerate(file.read_text().splitlines(), 1):
        match = INCLUDE.match(line)
        header = locate(match[1], file) if match else None
        if header and not any(header.is_relative_to(place) for place in allowed):
            yield f"{file}:{number}: includes {header}; allowed are {', '.join(allowed)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="relative to the repository's root")
    found = [line for file in parser.parse_args().files for line in violations(file)]
    if found:
        raise SystemExit("\n".join(found))


if __name__ == "__main__":
    main()
