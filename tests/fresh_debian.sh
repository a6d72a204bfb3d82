#!/usr/bin/env bash
# Usage: sudo tests/fresh_debian.sh NEW_FOLDER GCC_PREFIX CMAKE_PREFIX [MIRROR]
# Makes a Debian 12 root, and runs both commands of the README in it from a clone, as an ordinary user with sudo.
# Debian 12 has neither GCC 16 nor CMake 4.4, so their installations are copied in; each prefix holds a bin/.
set -euo pipefail
project=$(dirname "$(dirname "$(readlink -f "$0")")")
(($# >= 3)) || { sed -n '2s/# //p' "$0" >&2 && exit 2; }
fresh=$1 gcc=$(realpath "$2") cmake=$(realpath "$3")

mkdir -- "$fresh"
debootstrap --include=sudo,git,ca-certificates,libc6-dev,binutils bookworm "$fresh" "${@:4:1}"
cp --archive --parents "$gcc" "$cmake" "$fresh"
printf '%s\n' "$gcc/lib" "$gcc/lib64" >"$fresh/etc/ld.so.conf.d/00-gcc.conf"
git clone --quiet --bare "$project" "$fresh/srv/kvscope.git"
chroot "$fresh" sh -ec 'ldconfig; useradd --create-home user; chown -R user /srv/kvscope.git
    echo "user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/user'

# The mounts end with the namespace.
# shellcheck disable=SC2016
unshare --mount --pid --fork sh -ec 'mount --types proc proc "$1/proc"; mount --rbind /dev "$1/dev"
    chroot --userspec=user "$1" env HOME=/home/user PATH="$2" CC=gcc CXX=g++ sh -ec "cd
        git clone file:///srv/kvscope.git; kvscope/packaging/run.sh; kvscope/packaging/test.sh"' \
    sh "$fresh" "$gcc/bin:$cmake/bin:/usr/bin:/bin"
