#!/usr/bin/env bash
# Train under Slurm, one process for each GPU. OUTPUT must be on a disk that the nodes share.
#   [SERVER=HOST] sbatch --nodes 2 --ntasks-per-node 4 --gpus-per-node 4 train/slurm.sh RECIPE OUTPUT [OPTION]...
# SERVER is a node, apart from the job's, that runs the teacher and reward model on its loopback:
#   serve/gpu.sh jetstream --config RECIPE --set serve.jetstream.source=train.grpo.ranker.model
# Each node reaches it through an SSH tunnel, since JetStream has no authentication.
#SBATCH --job-name sumrank
#SBATCH --signal TERM@600
set -euo pipefail
recipe=$1 output=$2 port=${PORT:-9001}
shift 2

if [[ -n ${SERVER:-} ]]; then
    srun --overlap --ntasks "$SLURM_JOB_NUM_NODES" --ntasks-per-node 1 --gres none \
        bash -c 'trap "" TERM; exec ssh -N -L "$0:127.0.0.1:$0" "$1"' "$port" "$SERVER" &
fi
export XLA_PYTHON_CLIENT_MEM_FRACTION=${XLA_PYTHON_CLIENT_MEM_FRACTION:-0.92}
srun --overlap "${SUMRANK:-sumrank}" train all --distributed --config "$recipe" --output "$output" "$@"
