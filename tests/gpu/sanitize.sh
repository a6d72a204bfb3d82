#!/usr/bin/env bash
# Usage: tests/gpu/sanitize.sh memcheck|racecheck [FUNCTION...]
# Runs functions of the GPU suite under compute-sanitizer, side by side. By default, all but those that time or fill it.
set -euo pipefail
suite=${KVSCOPE_GPU_SUITE:-$(dirname "$(readlink -f "$0")")/../../build/bin/cuda_backend_test}
tool=${1:?Name a tool: memcheck or racecheck}
shift

# The sanitizer takes CUPTI's place, and reports the allocation that is meant to fail.
left_out='timesEachSection|cuptiAgrees|AllocationThatDoesNotFit|Above4Gb|TheLongestSequences'
if (($# > 0)); then
    printf '%s\n' "$@"
else
    "$suite" -functions | tr -d '()' | grep -Ev "$left_out"
fi | xargs --max-args=1 --max-procs="$(nproc)" compute-sanitizer --tool "$tool" --error-exitcode 1 "$suite" -silent
