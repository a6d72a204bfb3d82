#!/usr/bin/env bash
# Usage: packaging/slurm-compare.sh SHARDS RUN.kvs [OPTION...]
# Submits `kvscope-cli compare OPTION...` as an array of SHARDS jobs, and a job that merges them into RUN.kvs. It prints
# that job's id. Shards and logs go to RUN.shards/. Resources come from sbatch's variables, such as SBATCH_GRES=gpu:1.
set -euo pipefail

case ${1:-} in
--as-shard)
    cli=$2 folder=$3 shards=$4
    shift 4
    exec "$cli" compare "$@" --shard "$SLURM_ARRAY_TASK_ID/$shards" --out "$folder/$SLURM_ARRAY_TASK_ID.kvs"
    ;;
--as-merge)
    exec "$2" merge "$3"/*.kvs --out "$4"
    ;;
esac

fail() {
    echo "$1" >&2
    exit 2
}

[[ $# -ge 2 && $1 =~ ^[1-9][0-9]*$ ]] || fail "Usage: $0 SHARDS RUN.kvs [options of compare]"
shards=$1
run=$(realpath --canonicalize-missing -- "$2")
shift 2
self=$(realpath "$0")
cli=${KVSCOPE_CLI:-$(PATH=${self%/*}:$PATH command -v kvscope-cli || echo "${self%/*/*}/build/bin/kvscope-cli")}
[[ -x $cli ]] || fail "There is no $cli. Build it, or name it in KVSCOPE_CLI."
folder=${run%.kvs}.shards
[[ ! -e $folder ]] || fail "$folder holds an earlier job. Delete it, or choose another name."
mkdir -- "$folder"

logs=${folder//%/%%} # sbatch expands % in a log's name
array=$(sbatch --parsable --job-name=kvscope --array="0-$((shards - 1))" --output="$logs/%a.log" \
    "$self" --as-shard "$cli" "$folder" "$shards" "$@") || {
    rmdir -- "$folder"
    exit 1
}
# After any outcome, so that its log names a shard that failed.
sbatch --parsable --job-name=kvscope-merge --dependency="afterany:${array%%;*}" --gres=none \
    --output="$logs/merge.log" "$self" --as-merge "$cli" "$folder" "$run"
