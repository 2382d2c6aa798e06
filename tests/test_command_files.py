"""The command writes files whole or not at all."""

import io
import os
import resource
import stat
import tempfile
from functools import partial

import numpy as np
import pytest
from conftest import assert_same_bits, load_arrays, model_file, weft
from echo import model_for

X = np.arange(4096, dtype=np.float32)
OUTPUTS = {"x_out": X}


@pytest.fixture
def run(tmp_path, tmp_path_factory):
    """Runs a model in the empty folder tmp_path."""
    given = tmp_path_factory.mktemp("given")
    np.save(given / "x.npy", X)
    model = model_file(model_for({"x": X}), given)
    return partial(weft, "run", model, "-i", given / "x.npy", cwd=tmp_path)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_only_the_named_files_appear(run, tmp_path):
    run("-o", "out.npz", "--trace", "trace.json", umask=0o027)
    assert contents(tmp_path).keys() == {"out.npz", "trace.json"}
    assert stat.S_IMODE((tmp_path / "out.npz").stat().st_mode) == 0o640


def test_a_replaced_file_keeps_its_permissions(run, tmp_path):
    (tmp_path / "out.npz").touch(0o600)
    run("-o", "out.npz")
    assert_same_bits(load_arrays(tmp_path / "out.npz"), OUTPUTS)
    assert stat.S_IMODE((tmp_path / "out.npz").stat().st_mode) == 0o600


def test_a_link_is_followed(run, tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "latest.npz").symlink_to("first.npz")
    run("-o", "results/latest.npz")
    assert (tmp_path / "results" / "latest.npz").is_symlink()
    assert_same_bits(load_arrays(tmp_path / "results" / "first.npz"), OUTPUTS)


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("-i", "missing.npy"), {}, "cannot read missing.npy"),
        (("--trace", "/dev/full"), {}, "cannot write /dev/full: No space"),
        ((), {"preexec_fn": limit_file_size}, "cannot write out.npz: File too large"),
    ],
)
def test_a_failure_leaves_the_old_file(run, tmp_path, arguments, options, message):
    (tmp_path / "out.npz").write_bytes(b"earlier results")
    assert message in run("-o", "out.npz", *arguments, status=1, **options).stderr
    assert contents(tmp_path) == {"out.npz": b"earlier results"}


@pytest.mark.parametrize("option", ["--output", "--trace"])
@pytest.mark.parametrize("path", ["missing/file", ".", "/dev/null/file"])
def test_an_unwritable_file_is_reported_first(run, option, path):
    done = run(option, path, "-i", "missing.npy", status=1)
    assert done.stderr.startswith(f"weft: cannot write {path}: ")


def test_one_file_cannot_be_two_things(run, tmp_path):
    assert "both name" in run("-o", "same", "--trace", "./same", status=2).stderr
    assert "is the model" in run("-o", run.args[1], status=2).stderr
    assert contents(tmp_path) == {}


def test_the_null_device(run):
    assert run("-o", os.devnull, "--trace", os.devnull).stdout.startswith("x_out: float32[4096]")
    assert stat.S_ISCHR(os.stat(os.devnull).st_mode)


def test_a_named_pipe(run, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        run("-o", "pipe")  # the archive fits in the pipe's buffer
        assert_same_bits(load_arrays(io.BytesIO(reader.read())), OUTPUTS)


@pytest.mark.parametrize("path", ["-", "/dev/stdout", "/dev/fd/{}"])
def test_a_file_that_is_already_open(run, path):
    with tempfile.TemporaryFile() as file:
        handed = {"pass_fds": [file.fileno()]} if "fd" in path else {"stdout": file}
        run("-o", path.format(file.fileno()), **handed)
        file.seek(0)
        assert_same_bits(load_arrays(file), OUTPUTS)


@pytest.mark.parametrize("arguments", [(), ("--all",), ("--version",)])
def test_a_failed_write_to_standard_output(run, arguments):
    with open("/dev/full", "w") as full:
        assert "cannot write standard output" in run(*arguments, stdout=full, status=1).stderr
