#!/usr/bin/env bash
# Usage: tests/sanitize.sh [address,undefined | thread] [CTEST_OPTION...]
# Builds everything but the CUDA module with the sanitizers, in a folder of its own, and runs the suites.
set -euo pipefail
# shellcheck source=packaging/setup.sh
source "$(dirname "$(readlink -f "$0")")/../packaging/setup.sh"
sanitizers=${1:-address,undefined}
shift || true
build=$root/build-${sanitizers%%,*}

install_for_tests
configure -DKVSCOPE_TESTS=ON -DKVSCOPE_CUDA=OFF -DKVSCOPE_TEST_PYTHON="$venv/bin/python" \
    -DKVSCOPE_SANITIZE="$sanitizers"
compile all
# The suites ask for memory that cannot be had, on purpose. Qt, oneDNN and OpenMP are not instrumented.
ASAN_OPTIONS=allocator_may_return_null=1 TSAN_OPTIONS=allocator_may_return_null=1:ignore_noninstrumented_modules=1 \
    ctest --test-dir "$build" --parallel "$(nproc)" --output-on-failure "$@"
