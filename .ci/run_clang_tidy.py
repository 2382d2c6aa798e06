"""Run clang-tidy on C files in parallel, once each, with the flags of a build that has the tests.

A file that is compiled for several instruction sets is checked for the last, which is the widest.
"""

import argparse
import json
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path


def write_database(build: Path, folder: str) -> None:
    commands = json.loads((build / "compile_commands.json").read_text())
    for command in commands:  # Clang refuses GCC's flags for scheduling
        command["command"] = re.sub(r" -fsched\S+", "", command["command"])
    last_of_each = {command["file"]: command for command in commands}
    Path(folder, "compile_commands.json").write_text(json.dumps(list(last_of_each.values())))


def is_clean(database: str, file: Path) -> bool:
    gcc_flags_pass = "--extra-arg=-Wno-unknown-warning-option"
    command = ["clang-tidy-14", "--quiet", "-p", database, gcc_flags_pass, str(file)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        print(done.stdout + done.stderr, flush=True)
    return done.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--build", type=Path, default=Path("build"), help="made by tools/test.sh")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(options.jobs) as pool:
        write_database(options.build, database)
        clean = list(pool.map(partial(is_clean, database), options.files))
    if not all(clean):
        raise SystemExit(f"clang-tidy found faults in {clean.count(False)} of {len(clean)} files")


if __name__ == "__main__":
    main()
