#!/usr/bin/env bash
# Each prior-knowledge method beside one baseline, English to Chinese, in the same time each.
# The inputs are TSV: English, Chinese, document. Every other training document is held back, as
# monolingual text. Name some methods to run only those. Run this again to resume.
#   [HOURS=0.167] [SPLIT=test] [TAGGER=en_core_web_sm] run.sh TRAIN VALID TEST OUT [METHOD...]
set -euo pipefail
if (($# < 4)); then
  echo "usage: $0 TRAIN VALID TEST OUT [METHOD...]" >&2
  exit 2
fi
here=$(dirname "$(readlink -f "$0")")
root=$here/../..
PATH="$root/.venv/bin:$PATH"
corpus=$1 out=$4 split=${SPLIT:-test}
inputs=(--src en --tgt zh --columns "en,zh,doc" --train "$out/half.tsv" --valid "$2" --test "$3")
budget=(--stop-time-hours "${HOURS:-0.167}" --max-update 20000) # the time ends each run

# DATA [preprocess.sh flags]
prepare() { "$root/preprocess.sh" "${inputs[@]}" --out "$out/$1" "${@:2}"; }
# DATA RUN [train.sh flags]
train() {
  "$root/train.sh" "$out/$1" "$out/$2" --arch transformer_baseline --size tiny "${budget[@]}" "${@:3}"
}
# RUN [evaluate.sh flags]
score() { "$root/evaluate.sh" "$out/$1" --split "$split" "${@:2}"; }
compare() {
  train "$@"
  score "$2"
}

heads() {
  memfusion heads "$out/baseline"
  compare data random_heads --mask-heads 0.125
  compare data important_heads --mask-heads 0.125 --mask-heads-by importance
}
back_translation() {
  train data zh_en -s zh -t en
  if [[ ! -f $out/back.jsonl ]]; then
    memfusion export "$out/zh_en" --out "$out/zh_en.model" --overwrite
    memfusion translate "$out/zh_en.model" --fast --pairs -i "$out/mono.zh" -o "$out/back.jsonl"
  fi
  prepare back.data --made-up "$out/back.jsonl"
  compare back.data back_translation
}
joint() {
  train data zh_en -s zh -t en
  "$here/rounds.sh" "$out/data" "$out/baseline" "$out/mono.en" "$out/zh_en" "$out/mono.zh" \
    "$out/joint" "${budget[@]}"
  score "joint/one.${ROUNDS:-2}"
}
substitution() {
  "$here/language_model.sh" "$out/data" "$out/lm" "${budget[@]:0:2}"
  [[ -f $out/rare.jsonl ]] ||
    memfusion substitute "$out/data" --lm "$out/lm/checkpoint_best.pt" -o "$out/rare.jsonl"
  prepare rare.data --made-up "$out/rare.jsonl"
  compare rare.data substitution
}
two_way() {
  compare data right_to_left --right-to-left
  score baseline --rerank "$out/right_to_left"
  ROUNDS=1 "$here/rounds.sh" "$out/data" "$out/baseline" "$out/data/raw/train.src" \
    "$out/right_to_left" "$out/data/raw/train.src" "$out/agreement" "${budget[@]}"
  score agreement/one.1
}
tagging() {
  prepare tagged.data --tagger "${TAGGER:-en_core_web_sm}"
  compare tagged.data tagging_encoder --tagging encoder
  compare tagged.data tagging_all --tagging all
}
word_vectors() {
  compare data cbow --word-vectors cbow
  compare data weighted_cbow --word-vectors weighted-cbow
}
documents() {
  compare data documents --document-tokens 128
  score documents --documents
  score baseline --documents
}

all=(heads back_translation joint substitution two_way tagging word_vectors documents)
methods=("${@:5}")
((${#methods[@]})) || methods=("${all[@]}")
for method in "${methods[@]}"; do
  if [[ " ${all[*]} " != *" $method "* ]]; then
    echo "error: no method is called $method: choose from ${all[*]}" >&2
    exit 2
  fi
done

mkdir -p "$out"
gzip -cdf "$corpus" | out=$out awk -F '\t' '
  $3 != name { name = $3; held_back = documents++ % 2 }
  held_back { print $1 > (ENVIRON["out"] "/mono.en"); print $2 > (ENVIRON["out"] "/mono.zh"); next }
  { print > (ENVIRON["out"] "/half.tsv") }'
prepare data
compare data baseline
for method in "${methods[@]}"; do "$method"; done
grep -r -E --include "$split*.json" '"(document_)?bleu"' "$out" | sort
