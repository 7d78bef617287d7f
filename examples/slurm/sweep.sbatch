#!/usr/bin/env bash
# A job array: each architecture below with three seeds, one GPU each, in OUT/ARCH-SEED.
# Each task requeues itself as train.sbatch does. Submitted again, it skips what has finished.
#   sbatch sweep.sbatch DATA OUT [any train.sh flag]
#SBATCH --job-name=memfusion-sweep
#SBATCH --array=0-5
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

architectures=(transformer_baseline transformer_memgru_cat) # --array needs three tasks for each
arch=${architectures[SLURM_ARRAY_TASK_ID % ${#architectures[@]}]}
seed=$((SLURM_ARRAY_TASK_ID / ${#architectures[@]} + 1))
run=$2/$arch-$seed

trap : TERM
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  memfusion-train "$1" "$run" --arch "$arch" --seed "$seed" "${@:3}"
status=$?

if ((status == 128 + $(kill -l USR1))); then
  exec scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" # this task, not the array
fi
((status == 0)) || exit "$status"
memfusion-evaluate "$run"
