# The default recipe at size tiny, for fairseq-hydra-train. See docs/training.md.
common:
  user_dir: ???
  log_format: simple

task:
  _name: memfusion_translation
  data: ???

dataset:
  max_tokens: 2048

model:
  _name: transformer_memgru_cat
  size: tiny
  dropout: 0.2
  encoder_normalize_before: true
  decoder_normalize_before: true
  share_all_embeddings: true

criterion:
  _name: memfusion_cross_entropy
  label_smoothing: 0.1

optimizer:
  _name: muon
  weight_decay: 0.1

lr_scheduler:
  _name: warmup_hold_decay

optimization:
  lr: [0.005]
  clip_norm: 1.0
  max_update: 6500

checkpoint:
  save_dir: ???
  best_checkpoint_metric: bleu
  maximize_best_checkpoint_metric: true
  no_epoch_checkpoints: true
