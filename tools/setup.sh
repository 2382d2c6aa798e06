# shellcheck shell=bash
# The set-up that demo.sh, test.sh and .ci/run share. Sourcing it moves to the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit 1
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

# What building the library and the command takes.
# shellcheck disable=SC2034 # read by the scripts that source this one
build_packages=(gcc libc6-dev make cmake pkg-config python3-pip protobuf-c-compiler
    libprotobuf-c-dev libzip-dev libpng-dev libjpeg-dev libjansson-dev libopenmpi-dev openmpi-bin
    graphviz)

say() {
    printf '== %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# Looks for what a Debian package provides, so that a copy from elsewhere counts too.
is_present() {
    case $1 in
    gcc) command -v "${CC:-cc}" ;;
    libc6-dev) echo '#include <stdio.h>' | "${CC:-cc}" -E - ;;
    python3-pip) python3 -m pip --version ;;
    python3-dev) test -e "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ;;
    python3-venv) python3 -c 'import ensurepip, venv' ;;
    protobuf-c-compiler) command -v protoc-c ;;
    dpkg-dev) command -v dpkg-shlibdeps ;;
    groff-base) command -v groff ;;
    libcmocka-dev) pkg-config --exists cmocka ;;
    libjansson-dev) pkg-config --exists jansson ;;
    libopenmpi-dev) command -v mpicc ;;
    graphviz) command -v dot ;;
    openmpi-bin) command -v mpirun ;;
    libclang-rt-14-dev) test -e "$(clang-14 -print-file-name=libclang_rt.fuzzer-"$(uname -m)".a)" ;;
    gcc-aarch64-linux-gnu) command -v aarch64-linux-gnu-gcc ;;
    libc6-dev-arm64-cross) echo '#include <stdio.h>' | aarch64-linux-gnu-gcc -E - ;;
    qemu-user) command -v qemu-aarch64 ;;
    libsimde-dev) echo '#include <simde/hedley.h>' | "${CC:-cc}" -E - ;;
    llvm-14) command -v llvm-symbolizer-14 ;;
    lib*-dev) pkg-config --exists "${1%-dev}" ;;
    *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

# Installs those of the named Debian packages that are missing.
need_packages() {
    local package missing=() as_root=()
    for package in "$@"; do
        is_present "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    command -v apt-get >/dev/null ||
        die "install your system's counterparts of these Debian packages: ${missing[*]}"
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "Installing ${missing[*]}"
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    "${apt[@]}" update >&2 || say "Some package lists could not be updated"
    "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >&2
}

# Makes .venv hold the packages of a requirements file.
need_python_packages() {
    if ! .venv/bin/python -m pip --version >/dev/null 2>&1; then
        say "Creating .venv"
        python3 -m venv --clear .venv
    fi
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --requirement "$1"
}

# build FOLDER TARGET [CMAKE_OPTION...]. The tools' output is shown only if they fail.
build() {
    local folder=$1 target=$2
    shift 2
    say "Building in $folder/"
    mkdir -p "$folder"
    if ! { cmake -S . -B "$folder" -DWEFT_WERROR="${WEFT_WERROR:-OFF}" "$@" &&
        cmake --build "$folder" --target "$target" --parallel "$jobs"; } >"$folder/build.log" 2>&1; then
        tail -n 100 "$folder/build.log" >&2
        die "the build failed; $folder/build.log has all of its output"
    fi
}
