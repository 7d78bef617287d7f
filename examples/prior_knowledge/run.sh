#!/usr/bin/env bash
# Each prior-knowledge method beside one baseline, English to Chinese, in the same number of updates.
# The inputs are TSV: English, Chinese, document. Every other training document is held back, as
# monolingual text. Name some methods to run only those. Run this again to resume.
# MIXING has train.sh flags for back-translation's pairs, such as '--made-up-ratio 0.5'.
#   [UPDATES=2400] [LAYERS=2] [SPLIT=test] [TAGGER=en_core_web_sm] [MIXING=] \
#     run.sh TRAIN VALID TEST OUT [METHOD...]
set -euo pipefail
if (($# < 4)); then
  echo "usage: $0 TRAIN VALID TEST OUT [METHOD...]" >&2
  exit 2
fi
here=$(dirname "$(readlink -f "$0")")
root=$here/../..
PATH="$root/.venv/bin:$PATH"
corpus=$1 out=$4 split=${SPLIT:-test} updates=${UPDATES:-2400} layers=${LAYERS:-2}
inputs=(--src en --tgt zh --columns "en,zh,doc" --valid "$2" --test "$3")
pairs=$out/half.tsv
shape=(--arch transformer_baseline --size tiny --encoder-layers "$layers" --decoder-layers "$layers")
# Left to itself, train.sh would give more data larger batches.
alike=(--tokens-per-update 1024 --validate-interval-updates 800 --save-interval-updates 800)

# DATA [preprocess.sh flags]
prepare() { "$root/preprocess.sh" "${inputs[@]}" --train "$pairs" --out "$out/$1" "${@:2}"; }
# DATA RUN [train.sh flags]
train() {
  "$root/train.sh" "$out/$1" "$out/$2" "${shape[@]}" "${alike[@]}" --max-update "$updates" "${@:3}"
}
# RUN [evaluate.sh flags]
score() { "$root/evaluate.sh" "$out/$1" --split "$split" "${@:2}"; }
compare() {
  train "$@"
  score "$2"
}
# RUN ITS_TEXT OTHER ITS_TEXT OUT. Over all rounds, each model gets half as many updates again.
rounds() {
  "$here/rounds.sh" "$out/data" "$out/$1" "$out/$2" "$out/$3" "$out/$4" "$out/$5" "${alike[@]}" \
    --max-update $((updates / 2 / ROUNDS))
  score "$5/one.$ROUNDS"
  compare data continued --parent "$out/baseline" --max-update $((updates / 2)) # the control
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
  read -ra mixing <<<"${MIXING:-}"
  compare back.data back_translation "${mixing[@]}"
}
# What back-translation would gain from a perfect teacher: the held-back text's real sources.
ceiling() {
  pairs=$corpus prepare all.data
  compare all.data ceiling
}
joint() {
  train data zh_en -s zh -t en
  ROUNDS=2 rounds baseline mono.en zh_en mono.zh joint
}
substitution() {
  "$here/language_model.sh" "$out/data" "$out/lm" --max-update "$updates"
  [[ -f $out/rare.jsonl ]] ||
    memfusion substitute "$out/data" --lm "$out/lm/checkpoint_best.pt" -o "$out/rare.jsonl"
  prepare rare.data --made-up "$out/rare.jsonl"
  compare rare.data substitution
}
two_way() {
  compare data right_to_left --right-to-left
  score baseline --rerank "$out/right_to_left"
  ROUNDS=1 rounds baseline data/raw/train.src right_to_left data/raw/train.src agreement
}
tagging() {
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

all=(heads back_translation ceiling joint substitution two_way tagging word_vectors documents)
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
if [[ " ${methods[*]} " == *" tagging "* ]]; then # before any training: the tagger may be missing
  prepare tagged.data --tagger "${TAGGER:-en_core_web_sm}"
fi
compare data baseline
for method in "${methods[@]}"; do "$method"; done
grep -r -E --include "$split*.json" '"(document_)?bleu"' "$out" | sort
