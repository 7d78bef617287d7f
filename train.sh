#!/usr/bin/env bash
# Train a model, or carry on with one. See --help and docs/training.md.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
PATH="$here/.venv/bin:$here:$PATH"

# glibc's per-thread cache pins small blocks between large ones, which costs a seventh more memory.
export GLIBC_TUNABLES="glibc.malloc.tcache_count=0${GLIBC_TUNABLES:+:$GLIBC_TUNABLES}"

# This prints the fairseq-train command and runs it, once for each device. It takes the shell's
# place, so that a signal to this script reaches training, and training can save before it leaves.
exec memfusion train "$@"
