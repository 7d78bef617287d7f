# shellcheck shell=bash
# What the papers' scripts share. Each sets `usage` and sources this with its own arguments,
#   TRAIN VALID TEST OUT [any train.sh flag]
if (($# < 4)); then
  echo "usage: [${usage:?}] $0 TRAIN VALID TEST OUT [any train.sh flag]" >&2
  exit 2
fi
if [[ ! ${SEEDS:=3} =~ ^[1-9][0-9]*$ ]]; then
  echo "error: SEEDS is $SEEDS: give how many runs each setting gets" >&2
  exit 2
fi
root=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../..
PATH="$root/.venv/bin:$PATH"
splits=(--train "$1" --valid "$2" --test "$3")
out=$4
own_flags=("${@:5}")
diverged=()

name_the_diverged() {
  local code=$?
  ((${#diverged[@]})) || return 0
  echo "error: diverged, and left out: ${diverged[*]}" >&2
  exit $((code ? code : 1))
}
trap name_the_diverged EXIT

architectures() {
  memfusion list | sed -n '2,/^$/s/^  \([^ ]*\).*/\1/p'
}

# require_architectures "NAME...": so that a slip is found before hours of training.
require_architectures() {
  local arch known
  known=$(architectures)
  for arch in $1; do
    if ! grep -qxF -- "$arch" <<<"$known"; then
      echo "error: ARCHS has $arch, which \`memfusion list\` does not" >&2
      exit 2
    fi
  done
}

# prepare [preprocess.sh flags]: makes $out/data, unless it is up to date.
prepare() {
  "$root/preprocess.sh" "${splits[@]}" "$@" --out "$out/data"
}

# score RUN [evaluate.sh flags]
score() {
  "$root/evaluate.sh" "$@" --skip-scored
}

# train NAME [train.sh flags]: trains and scores $out/NAME-SEED for each seed, and adds them to
# `runs`. train.sh resumes a run that was stopped, and leaves a finished one alone. One that diverges
# would do so again, so the others go on without it.
train() {
  local seed run code
  for seed in $(seq "$SEEDS"); do
    run=$out/$1-$seed
    # A scored run is not trained again because its checkpoints were cleared away.
    if [[ -f $run/checkpoint_last.pt || ! -f $run/test.json ]]; then
      "$root/train.sh" "$out/data" "$run" --keep-interval-updates 1 "${@:2}" "${own_flags[@]}" \
        --seed "$seed" || {
        code=$?
        ((code == 65)) || exit "$code" # train.sh's code for divergence
        diverged+=("$run")
        continue
      }
      score "$run"
    fi
    runs+=("$run")
  done
}

# report NAME RUN...: writes $out/NAME.html, .md, .tex and .csv. The first run is the baseline.
report() {
  (($# < 2)) || memfusion report "${@:2}" --out="$out/$1".{html,md,tex,csv}
}
