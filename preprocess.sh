#!/usr/bin/env bash
# Turn sentence pairs into a fairseq data folder. See --help and docs/data.md.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
PATH="$here/.venv/bin:$here:$PATH"

# Everything is built aside, so a run that fails or is stopped leaves nothing behind.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

memfusion preprocess-begin "$work" "$@"
[[ -f $work/command ]] || exit 0 # --help, or the folder is up to date

command=$(<"$work/command")
echo "+ $command"
eval "$command" >"$work/log" 2>&1 || {
  tail -n 20 "$work/log" >&2
  echo "error: fairseq-preprocess failed" >&2
  exit 1
}

memfusion preprocess-finish "$work"
