#!/usr/bin/env bash
# Train fairseq's own Transformer language model on both sides of a data folder's training pairs,
# for `memfusion substitute`. Run this again to resume.
#   language_model.sh DATA LM [any fairseq-train flag]
set -euo pipefail
if (($# < 2)); then
  echo "usage: $0 DATA LM [any fairseq-train flag]" >&2
  exit 2
fi
PATH="$(dirname "$(readlink -f "$0")")/../../.venv/bin:$PATH"
fail() {
  echo "error: $1" >&2
  exit 1
}
data=$(readlink -m "$1")
lm=$2
words=("$data"/dict.*.txt)
train=("$data"/train.*-*.bin)
valid=("$data"/valid.*-*.bin)
[[ ${#words[@]}${#train[@]}${#valid[@]} == 222 ]] ||
  fail "$1 is not a data folder: make one with preprocess.sh"
cmp -s "${words[@]}" ||
  fail "$1 has a dictionary for each language: prepare it without --separate-vocab or --words"
if [[ -e $lm/dict.txt ]]; then
  cmp -s "${words[0]}" "$lm/dict.txt" || fail "$lm was started with other words than $1 has"
elif [[ -e $lm && -n $(ls -A "$lm") ]]; then
  fail "$lm is not empty, and holds no language model: choose another folder"
fi

# The task wants one dict.txt, and reads train and train1 as one text.
mkdir -p "$lm"
[[ -e $lm/dict.txt ]] || cp "${words[0]}" "$lm/dict.txt"
for kind in bin idx; do
  ln -sf "${train[0]%bin}$kind" "$lm/train.$kind"
  ln -sf "${train[1]%bin}$kind" "$lm/train1.$kind"
  ln -sf "${valid[0]%bin}$kind" "$lm/valid.$kind"
  ln -sf "${valid[1]%bin}$kind" "$lm/valid1.$kind"
done

# Or glibc hands back each update's logits, only to fault them in again at the next.
export MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=2147483647
set -x
exec fairseq-train "$lm" --save-dir "$lm" --user-dir "$(memfusion user-dir)" \
  --task language_modeling --sample-break-mode eos --combine-valid-subsets \
  --arch transformer_lm --decoder-layers 2 --decoder-embed-dim 128 --decoder-input-dim 128 \
  --decoder-output-dim 128 --decoder-ffn-embed-dim 256 --decoder-attention-heads 4 \
  --share-decoder-input-output-embed --dropout 0.1 \
  --optimizer muon --lr 0.01 --weight-decay 0.1 --clip-norm 1 --lr-scheduler warmup_hold_decay \
  --max-tokens 1024 --required-batch-size-multiple 1 --max-update 4000 \
  --no-epoch-checkpoints --num-workers 0 --log-format simple "${@:3}"
