#!/usr/bin/env bash
# Train a model, or carry on with one. See --help and docs/training.md.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
PATH="$here/.venv/bin:$here:$PATH"

# glibc's per-thread cache pins small blocks between large ones, which costs a seventh more memory.
export GLIBC_TUNABLES="glibc.malloc.tcache_count=0${GLIBC_TUNABLES:+:$GLIBC_TUNABLES}"

plan=$(mktemp)
trap 'rm -f "$plan"' EXIT
memfusion train-begin "$plan" "$@"
command=$(<"$plan")
[[ -n $command ]] || exit 0 # --help, or the run has finished

echo "+ $command"
eval "$command" 2>&1 | memfusion train-follow "$2"
