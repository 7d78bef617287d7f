#!/usr/bin/env bash
# Train a model, or carry on with one. See --help and docs/training.md.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
PATH="$here/.venv/bin:$here:$PATH"

plan=$(mktemp)
trap 'rm -f "$plan"' EXIT
memfusion train-begin "$plan" "$@"
command=$(<"$plan")
[[ -n $command ]] || exit 0 # --help, or the run has finished

echo "+ $command"
eval "$command" 2>&1 | memfusion train-follow "$2"
