#!/usr/bin/env bash
# Usage: packaging/run.sh [RUN.kvs | options of 'kvscope-cli compare'] [--screenshot DIR]
# Installs what is missing, builds, and opens the window on a running comparison. With no display it prints the table.
set -euo pipefail
# shellcheck source=packaging/setup.sh
source "$(dirname "$(readlink -f "$0")")/setup.sh"

saved_run=''
screenshot=false
previous=''
for argument in "$@"; do
    # What follows an option is its value, as in --out RUN.kvs.
    if [[ ${argument,,} == *.kvs && $argument != -* && ($previous != -* || $previous == *=*) ]]; then
        saved_run=$argument
    fi
    [[ ${argument%%=*} != --screenshot ]] || screenshot=true
    previous=$argument
done

if [[ -n ${DISPLAY:-}${WAYLAND_DISPLAY:-}${QT_QPA_PLATFORM:-} ]]; then
    start=("$build/bin/kvscope")
elif $screenshot; then
    start=(env QT_QPA_PLATFORM=offscreen "$build/bin/kvscope")
elif [[ -n $saved_run ]]; then
    fail "There is no display to open $saved_run on. Open it on a desktop, or add --screenshot DIR."
else
    start=("$build/bin/kvscope-cli" compare)
fi
[[ -n $saved_run || ${start[-1]} == compare ]] || start+=(--run)

install_for_product
# A folder that is configured already keeps its options.
[[ -f $build/app/window/cmake_install.cmake ]] || configure -DKVSCOPE_TESTS=OFF
# The CUDA module takes as long to compile as all the rest.
if has_gpu; then
    compile all
else
    compile kvscope kvscope-cli
fi
exec "${start[@]}" "$@"
