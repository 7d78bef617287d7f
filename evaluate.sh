#!/usr/bin/env bash
# Translate a split with a run's best checkpoint, and score it. See --help and docs/scoring.md.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
PATH="$here/.venv/bin:$here:$PATH"
export PYTHONIOENCODING=utf-8

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
memfusion evaluate-begin "$work" "$@"
[[ -f $work/generate ]] || exit 0 # --help, or the scores are up to date

echo "+ $(<"$work/generate")"
eval "$(<"$work/generate")" >"$work/generated" 2>"$work/log" || {
  grep -v -E '^(INFO|DEBUG):' "$work/log" | tail -n 20 >&2
  exit 1
}
memfusion evaluate-finish "$work"

echo "+ $(<"$work/score")"
eval "$(<"$work/score")"
