#!/usr/bin/env bash
# Train and score one model, over as many time limits and pre-emptions as that takes.
# With the environment active, and DATA and RUN on a file system that all the nodes share:
#   sbatch [--nodes 2 --gpus-per-node 4] train.sbatch DATA RUN [any train.sh flag]
#SBATCH --job-name=memfusion
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

trap : TERM # if this shell left first, Slurm would kill training while it saves

# Each task takes every GPU of its node. --wait ends the rest if one cannot even start.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --wait=60 memfusion-train "$@"
status=$?

# USR1 is the warning before the time limit. After TERM, Slurm itself requeues a pre-empted job,
# and a cancelled one must stay cancelled.
if ((status == 128 + $(kill -l USR1))); then
  exec scontrol requeue "$SLURM_JOB_ID"
fi
((status == 0)) || exit "$status"
memfusion-evaluate "$2"
