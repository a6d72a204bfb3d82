#!/usr/bin/env bash
# Usage: .ci/check_includes.sh [FOLDER]
# Fails if a source includes what docs/architecture.md does not allow its folder.
set -euo pipefail
cd "${1:-$(dirname "$0")/..}"
status=0

# refuse FOLDER PATTERN REASON
refuse() {
    if grep --recursive --line-number --perl-regexp "^\s*#\s*include\s*($2)" "$1"; then
        echo "$1/ $3" >&2
        status=1
    fi
}

# allow FOLDER PREFIX...
# The prefixes are all of the project that the folder may include, besides itself.
allow() {
    local IFS='|'
    refuse "$1" "\"(?!$1/|${*:2})|\"[^\"]*\.\./|<(app|engine|kernels|tests|views)/" "may include only itself and: ${*:2}"
}

# Plain data, and what reads it. None of it needs a device, a model or the network.
results=('engine/(records|report|format|support)/' 'kernels/page_layout\.h')

allow kernels kernels/
allow engine 'kernels/[^/]+"' 'kernels/cpu/cpu_backend\.h' 'kernels/cuda/cuda_module\.h'
allow views "${results[@]}"
allow app/options "${results[@]}"
allow app/cli app/options/ engine/ 'kernels/[^/]+"'
# QCustomPlot is under the GPL, so the window must never come to link a back end.
allow app/window app/options/ views/ engine/catalog/ "${results[@]}"

for folder in kernels engine app/options app/cli; do
    refuse "$folder" '<(Q[A-Z]|Qt|qcustomplot)' 'must build without Qt'
done
exit "$status"
