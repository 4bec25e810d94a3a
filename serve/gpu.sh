#!/usr/bin/env bash
# Run a server on some or all of a host's GPUs, and leave the others to a trainer.
#   [GPUS=4,5,6,7] serve/gpu.sh {jetstream,api} [OPTION]...
set -euo pipefail

if [[ -n ${GPUS:-} ]]; then
    export CUDA_VISIBLE_DEVICES=$GPUS
fi
export XLA_PYTHON_CLIENT_MEM_FRACTION=${XLA_PYTHON_CLIENT_MEM_FRACTION:-0.92} # these GPUs are the server's alone
JAX_PLATFORMS=cuda exec "${SUMRANK:-sumrank}" serve "$@"
