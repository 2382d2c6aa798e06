#!/usr/bin/env bash
# Installs what is missing, builds build/weft, and runs a trained detector over two devices.
set -euo pipefail
export LC_ALL=C.UTF-8

# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
need_packages "${build_packages[@]}"
build build weft_command

example=examples/detector
results=build/demo
mkdir -p "$results"
pictures=("$example"/pictures/*.png)
inputs=("${pictures[@]/#/--input=images=}")

detect() {
    build/weft run "$example/detector.onnx" "${inputs[@]}" "$@"
}

echo
echo "A YOLO-style detector looks for clothes in ${#pictures[@]} pictures, divided between two devices:"
echo "  build/weft run $example/detector.onnx -i $example/pictures --devices cpu:0,cpu:1"
detect --devices cpu:0,cpu:1 --all -o "$results/two.npz" --trace "$results/trace.json" \
    >"$results/detections.txt"
awk -v pictures="${pictures[*]##*/}" -f tools/demo_report.awk \
    "$example/classes.txt" "$example/pictures/truth.json" "$results/detections.txt"

detect --devices cpu -o "$results/one.npz" >/dev/null
echo
(cd "$results" && sha256sum one.npz two.npz)
cmp "$results/one.npz" "$results/two.npz" || die "one device and two gave different outputs"
echo "One device and two devices gave the same bytes."
echo "$results/trace.json shows what each of the two did; open it in https://ui.perfetto.dev."
