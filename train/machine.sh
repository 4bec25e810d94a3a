#!/usr/bin/env bash
# Train on some of one machine's GPUs, with the teacher and reward model on JetStream on the others.
#   TRAIN_GPUS=0,1,2,3 SERVE_GPUS=4,5,6,7 train/machine.sh RECIPE OUTPUT [OPTION]...
# Without SERVE_GPUS no server is started.
set -euo pipefail
recipe=$1 output=$2
shift 2

if [[ -n ${SERVE_GPUS:-} ]]; then
    GPUS=$SERVE_GPUS "$(dirname "$0")/../serve/gpu.sh" jetstream --config "$recipe" \
        --set serve.jetstream.source=train.grpo.ranker.model "$@" &
    server=$!
    trap 'kill $server && wait $server || true' EXIT
fi
if [[ -n ${TRAIN_GPUS:-} ]]; then
    export CUDA_VISIBLE_DEVICES=$TRAIN_GPUS
fi
export XLA_PYTHON_CLIENT_MEM_FRACTION=${XLA_PYTHON_CLIENT_MEM_FRACTION:-0.92}

# In the background, so that a SIGTERM can be passed on and the trainer saves before the server goes.
"${SUMRANK:-sumrank}" train all --config "$recipe" --output "$output" "$@" &
trainer=$!
trap 'kill $trainer; wait $trainer; exit' TERM INT
wait $trainer
