#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh SECONDS [PARSER...]
# Fuzzes each parser, or those named, for that long under ASan and UBSan. Inputs, logs and findings stay in build-fuzz/.
set -euo pipefail
# shellcheck source=packaging/setup.sh
source "$(dirname "$(readlink -f "$0")")/../../packaging/setup.sh"
seconds=${1:?Give the seconds for each parser}
shift
build=$root/build-fuzz

install_missing clang-22 libclang-rt-22-dev zstd
install_for_tests
# Clang takes the standard library of the newest GCC that it finds, which must be 16 or later.
cmake -S "$root/tests/fuzz" -B "$build" -G Ninja -DCMAKE_CXX_COMPILER=clang++-22 >&2
compile all
"$venv/bin/python" "$root/tests/fuzz/make_seeds.py" "$build/inputs"

cd "$build/inputs"
(($# > 0)) || set -- */
status=0
for parser in "${@%/}"; do
    ../fuzz_parsers --parser="$parser" -dict="$parser.dict" -max_total_time="$seconds" -timeout=10 \
        -artifact_prefix="../$parser-" "$parser" 2>"../$parser.log" || status=1
    echo "$parser: $(tail --lines=2 "../$parser.log" | grep -E '^Done|written to' || echo "see $build/$parser.log")"
done
exit "$status"
