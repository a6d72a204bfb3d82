#!/usr/bin/env bash
# Usage: packaging/package.sh [CMAKE_OPTION...]
# Installs what is missing, builds for every supported GPU, and leaves the packages in build-release/packages/.
set -euo pipefail
# shellcheck source=packaging/setup.sh
source "$(dirname "$(readlink -f "$0")")/setup.sh"
build=$root/build-release

install_for_product dpkg-dev file
# Cards after Hopper compile its PTX.
CUDAARCHS=${CUDAARCHS:-80-real;89-real;90} configure -DKVSCOPE_TESTS=OFF "$@"
compile package
