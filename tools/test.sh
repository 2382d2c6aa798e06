#!/usr/bin/env bash
# Installs what is missing, builds weft, and runs all of its tests.
# With WEFT_WERROR=ON, as in CI, warnings are errors.
set -euo pipefail

usage() {
    echo "Usage: tools/test.sh [--sanitize address,undefined | --sanitize thread]"
}

case $#:${1-} in
0:) sanitizers= ;;
1:--sanitize=?*) sanitizers=${1#*=} ;;
2:--sanitize) sanitizers=$2 ;;
1:-h | 1:--help) usage && exit 0 ;;
*) usage >&2 && exit 2 ;;
esac

# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
need_packages "${build_packages[@]}" libcmocka-dev python3-venv python3-dev
(need_packages chromium) || say "Without Chromium the tests of the page are skipped"
need_python_packages tests/requirements.txt

folder=build${sanitizers:+-${sanitizers//,/-}}
site_packages=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
build "$folder" all -DWEFT_TESTS=ON -DWEFT_SANITIZE="$sanitizers" \
    -DWEFT_PYTHON=ON -DPython3_EXECUTABLE="$PWD/.venv/bin/python" \
    -DWEFT_ONNX_TEST_DATA="$site_packages/onnx/backend/test/data/node"

# The sanitizers of GCC 12 and older cannot start under the address randomization of recent kernels.
launcher=()
if [[ $sanitizers ]] && setarch -R true 2>/dev/null; then
    launcher=(setarch -R)
fi

failed=()
say "Running the unit tests and ONNX's node tests"
"${launcher[@]}" ctest --test-dir "$folder" --parallel "$jobs" --timeout 900 --no-tests=error \
    --output-on-failure || failed+=(CTest)
say "Running the end-to-end tests"
# One more process than cores, since many tests wait for a time-out or for mpirun.
WEFT=$PWD/$folder/weft "${launcher[@]}" .venv/bin/pytest --quiet -ra --numprocesses $((jobs + 1)) \
    --dist worksteal tests || failed+=(pytest)

((${#failed[@]} == 0)) || die "tests failed in: ${failed[*]}"
say "All tests passed"
