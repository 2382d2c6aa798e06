"""The installed library and its packages, as a program outside the checkout meets them.

Nothing is installed outside a temporary folder. The packages are unpacked there, far from the
prefix that they were built for, so every test also shows that the tree can be moved.
"""

import fcntl
import os
import re
import shlex
import shutil
import subprocess
import tarfile

import pytest
from conftest import HANG_SECONDS, ROOT, WEFT, mpirun, weft

BUILD = WEFT.parent
DETECTOR = ROOT / "examples" / "detector" / "detector.onnx"
HAS_MPI = (BUILD / "weft_mpirun.so").exists()

pytestmark = pytest.mark.skipif(
    bool(re.search(rb"__[at]san_init", WEFT.read_bytes())),
    reason="a sanitized build is not for installing",
)


def run(*command, status=0, cwd=None, **variables):
    words = [str(word) for word in command]
    done = subprocess.run(
        words,
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=2 * HANG_SECONDS,
    )
    assert done.returncode == status, f"{shlex.join(words)}\n{done.stdout}"
    return done.stdout


def need(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"this needs {' and '.join(missing)}")


def in_turn(*command):
    """Installing and packing write to the build folder, which parallel tests share."""
    with open(BUILD / "packaging.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return run(*command)


def pack(generator, folder, pattern):
    log = in_turn("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", folder)
    assert "Warning" not in log
    (package,) = folder.glob(pattern)
    return package


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    need("dpkg-shlibdeps", "file")
    return pack("DEB", tmp_path_factory.mktemp("deb"), "weft_*.deb")


@pytest.fixture(scope="module")
def prefix(deb):
    run("dpkg-deb", "--extract", deb, deb.parent / "root")
    return deb.parent / "root" / "usr"


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libweft.a")).parent


def check_detects(program, **variables):
    """test_library.py holds the built example's lines against ONNX Runtime's."""
    expected = run(BUILD / "examples" / "detect", DETECTOR)
    assert "picture 1" in expected
    assert run(program, DETECTOR, **variables) == expected


def needs_libweft(program):
    return "[libweft.so.0]" in run("readelf", "--dynamic", program)


# ---- What is installed ----


def test_installing_gives_these_files_and_the_tarball_the_same(tmp_path):
    in_turn("cmake", "--install", BUILD, "--prefix", tmp_path / "installed")
    installed = files_under(tmp_path / "installed")
    version = weft("--version").stdout.split()[1]
    lib = next(os.path.dirname(name) for name in installed if name.endswith("libweft.a"))
    expected = {
        "bin/weft",
        "include/weft.h",
        *(f"{lib}/libweft.{ending}" for ending in ("a", "so", "so.0", f"so.{version}")),
        f"{lib}/pkgconfig/weft.pc",
        "share/man/man1/weft.1",
        "share/bash-completion/completions/weft",
        "share/zsh/site-functions/_weft",
    }
    if HAS_MPI:
        expected |= {"include/weft_mpi.h", f"{lib}/pkgconfig/weft_mpi.pc", f"{lib}/weft_mpirun.so"}
        expected |= {f"{lib}/libweft_mpi.{ending}" for ending in ("so", "so.0", f"so.{version}")}
    others = (f"{lib}/cmake/weft/", "share/doc/weft/")
    assert {name for name in installed if not name.startswith(others)} == expected

    with tarfile.open(pack("TGZ", tmp_path, f"weft-{version}-*.tar.gz")) as tarball:
        assert {item.name.split("/", 1)[1] for item in tarball if not item.isdir()} == installed


def test_no_file_leads_back_to_the_checkout(prefix):
    for path in prefix.rglob("*"):
        if path.is_file() and path.suffix != ".a":
            assert not [place for place in (ROOT, BUILD) if bytes(place) in path.read_bytes()], path


def test_the_deb_depends_on_the_owner_of_every_library_that_it_needs(deb, prefix, libraries):
    depends = set(re.findall(r"(?:^|, )([\w.+-]+)", run("dpkg-deb", "--field", deb, "Depends")))
    binaries = [prefix / "bin" / "weft", *libraries.glob("*.so")]
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "--dynamic", *binaries)))
    foreign = [f"*/{name}" for name in needed if not name.startswith("libweft")]
    listings = [run("dpkg-query", "--search", pattern) for pattern in foreign]
    owners = [set(re.findall(r"^([\w.+-]+)[:,]", listing, re.MULTILINE)) for listing in listings]
    assert all(candidates & depends for candidates in owners)
    assert depends - set().union(*owners) == {"libprotobuf-c-dev"}
    assert "ldconfig" in run("dpkg-deb", "--info", deb, "postinst")
    assert (prefix / "share/man/man1/weft.1.gz").exists()
    assert (prefix / "share/zsh/vendor-completions/_weft").exists()


@pytest.mark.parametrize("ranks", [None, 2])
def test_the_installed_command_runs(prefix, ranks):
    words = "run", DETECTOR, "-i", DETECTOR.with_name("pictures"), "--devices", "cpu:0,cpu:1"
    launcher = mpirun(ranks) if ranks else []
    assert weft(*words).stdout in run(*launcher, prefix / "bin" / "weft", *words)


# ---- pkg-config ----


@pytest.mark.parametrize("linking", [[], ["--static"]], ids=["shared", "static"])
def test_a_program_builds_through_pkg_config(libraries, tmp_path, linking):
    found = {"PKG_CONFIG_LIBDIR": libraries / "pkgconfig"}
    flags = shlex.split(run("pkg-config", *linking, "--cflags", "--libs", "weft", **found))
    shutil.copy(ROOT / "examples" / "detect.c", tmp_path)
    run("cc", *linking, "detect.c", *flags, "-o", "detect", cwd=tmp_path)
    assert needs_libweft(tmp_path / "detect") == (not linking)
    check_detects(tmp_path / "detect", LD_LIBRARY_PATH=libraries)


def test_an_mpi_program_builds_through_pkg_config(libraries, tmp_path):
    mpirun(2)
    found = {"PKG_CONFIG_LIBDIR": libraries / "pkgconfig"}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "weft_mpi", **found))
    run("mpicc", ROOT / "examples/threshold/threshold.c", *flags, "-o", tmp_path / "threshold")


# ---- CMake ----


def configure(folder, text, *options, language="C", status=0):
    head = f"cmake_minimum_required(VERSION 3.20)\nproject(outside {language})\n"
    (folder / "CMakeLists.txt").write_text(head + text)
    shutil.copy(ROOT / "examples" / "detect.c", folder)
    shutil.copy(ROOT / "examples" / "detect.c", folder / "detect.cpp")
    # The parent's defaults are under test, and these would replace them.
    unset = "env", "-u", "CFLAGS", "-u", "CMAKE_BUILD_TYPE", "-u", "CMAKE_EXPORT_COMPILE_COMMANDS"
    return run(*unset, "cmake", "-S", folder, "-B", folder / "build", *options, status=status)


def build(folder):
    run("cmake", "--build", folder / "build", "--parallel", os.cpu_count())


def program(name, library, source="detect.c"):
    return f"add_executable({name} {source})\ntarget_link_libraries({name} PRIVATE {library})\n"


@pytest.mark.parametrize(("language", "source"), [("C", "detect.c"), ("CXX", "detect.cpp")])
def test_a_program_builds_through_find_package(prefix, tmp_path, language, source):
    need("cc" if language == "C" else "c++")
    text = "find_package(weft 0.1 REQUIRED)\nfind_package(weft REQUIRED)\n"
    text += program("shared", "weft::weft", source) + program("static", "weft::static", source)
    # As in Debian's root folder.
    (tmp_path / "lib").symlink_to(prefix / "lib")
    place = prefix if language == "C" else tmp_path
    configure(tmp_path, text, f"-DCMAKE_PREFIX_PATH={place}", language=language)
    build(tmp_path)
    for name in ("shared", "static"):
        assert needs_libweft(tmp_path / "build" / name) == (name == "shared")
        check_detects(tmp_path / "build" / name)


def test_an_mpi_program_builds_through_find_package(prefix, tmp_path):
    mpirun(2)
    shutil.copy(ROOT / "examples/threshold/threshold.c", tmp_path)
    text = "find_package(weft REQUIRED COMPONENTS mpi)\n"
    text += program("threshold", "weft::weft weft::mpi", "threshold.c")
    configure(tmp_path, text, f"-DCMAKE_PREFIX_PATH={prefix}")
    build(tmp_path)


@pytest.mark.parametrize(
    ("wish", "complaint"),
    [("99", "compatible"), ("COMPONENTS opengl", "The component opengl is missing")],
)
def test_find_package_refuses_what_is_not_there(prefix, tmp_path, wish, complaint):
    text = f"find_package(weft {wish} REQUIRED)\n"
    assert complaint in configure(tmp_path, text, f"-DCMAKE_PREFIX_PATH={prefix}", status=1)


def offline():
    """The files that this build has fetched already."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    named = re.findall(r"^WEFT_(?:DLPACK_HEADERS|SYSTEM_DLPACK):PATH=(/.*)", cache, re.MULTILINE)
    dlpack = [folder for folder in (BUILD / "dlpack-header", *named) if os.path.isdir(folder)]
    return [
        f"-DWEFT_ONNX_PROTO={BUILD / 'onnx-schema' / 'onnx-ml.proto'}",
        *(f"-DWEFT_DLPACK_HEADERS={folder}" for folder in dlpack[:1]),
    ]


def test_a_program_builds_through_fetch_content(tmp_path):
    """Unoptimized and without CUDA, for time's sake, and with flags that weft must not take."""
    need("git")
    origin = tmp_path / "origin"
    for name in ["cmake", *(file.parent.name for file in ROOT.glob("*/CMakeLists.txt"))]:
        shutil.copytree(ROOT / name, origin / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "CMakeLists.txt", origin)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.com"
    for words in ("init", "add .", "commit --no-gpg-sign -m weft", "tag --no-sign release"):
        run(*git, *words.split(), cwd=origin)

    text = f"""
        include(FetchContent)
        FetchContent_Declare(weft GIT_REPOSITORY file://{origin} GIT_TAG release)
        FetchContent_MakeAvailable(weft)
        {program("static", "weft::weft")}
        {program("shared", "weft::shared")}
    """
    flags = "-DCMAKE_C_FLAGS=-O0 -flto -ffinite-math-only", "-DCMAKE_UNITY_BUILD=ON"
    configure(tmp_path, text, *offline(), *flags, "-DWEFT_CUDA=OFF")
    build(tmp_path)
    for name in ("shared", "static"):
        assert needs_libweft(tmp_path / "build" / name) == (name == "shared")
        check_detects(tmp_path / "build" / name)
    built = tmp_path / "build" / "_deps" / "weft-build"
    assert not [name for name in ("weft", "tools", "examples", "tests") if (built / name).exists()]
    run("cmake", "--install", tmp_path / "build", "--prefix", tmp_path / "installed")
    assert not (tmp_path / "installed").exists()


def test_add_subdirectory_leaves_the_parent_as_it_was(tmp_path):
    """The parent's own compile command gains one folder, with nothing but weft.h in it."""
    commands = []
    for name, library in (("alone", "m"), ("parent", "weft::weft")):
        folder = tmp_path / name
        folder.mkdir()
        text = f"add_subdirectory({ROOT} weft)\n" if name == "parent" else ""
        text += program("app", library) + 'message("<${CMAKE_BUILD_TYPE}${CMAKE_C_FLAGS_RELEASE}>")'
        log = configure(folder, text, "-G", "Unix Makefiles", *offline())
        flags = (folder / "build/CMakeFiles/app.dir/flags.make").read_text()
        commands.append([*re.findall(r"<.*>", log), *re.findall(r"^C_\w+ = (.+)", flags, re.M)])
    built = tmp_path / "parent" / "build"
    assert commands[1] == [*commands[0], f"-I{built / 'weft' / 'include'}"]
    assert os.listdir(built / "weft" / "include") == ["weft.h"]
    assert not list(built.glob("CPack*")) and not (built / "compile_commands.json").exists()
    assert "-O2" in (built / "weft/kernels/CMakeFiles/weft_kernels.dir/flags.make").read_text()
