#!/usr/bin/env bash
# A compiler launcher. What asks for AVX-512 gets SIMDe on AVX2, and the processor seems to have it.
set -euo pipefail

words=()
for word in "$@"; do
    case $word in
    # SIMD_SANITIZED compiles each microkernel once; unrolled in SIMDe they would take very long.
    -mavx512f) words+=(-mavx2 -Wno-psabi -DSIMD_SANITIZED -include "${0%/*}/simde_avx512.h") ;;
    -mavx512* | -fsched*) ;;
    */kernels/cpu/processor.c) words+=('-D__builtin_cpu_supports(feature)=1' "$word") ;;
    *) words+=("$word") ;;
    esac
done
exec "${words[@]}"
