#!/usr/bin/env bash
# Run a server on some or all of a TPU VM's chips, and leave the others to a trainer.
#   [CHIPS=0,1,2,3] serve/tpu.sh {jetstream,api} [OPTION]...
set -euo pipefail

if [[ -n ${CHIPS:-} ]]; then
    commas=${CHIPS//[^,]/}
    case $((${#commas} + 1)) in
        1) bounds=1,1,1 ;;
        2) bounds=1,2,1 ;;
        4) bounds=2,2,1 ;;
        8) bounds=2,4,1 ;;
        *) echo "CHIPS must list 1, 2, 4 or 8 chips" >&2 && exit 2 ;;
    esac
    export TPU_VISIBLE_CHIPS=$CHIPS TPU_CHIPS_PER_PROCESS_BOUNDS=${TPU_CHIPS_PER_PROCESS_BOUNDS:-$bounds}
    # A world of its own, with a port of its own: otherwise libtpu waits for the slice's other processes.
    port=$((8480 + ${CHIPS%%,*}))
    export TPU_PROCESS_BOUNDS=1,1,1 TPU_PROCESS_PORT=$port TPU_PROCESS_ADDRESSES=localhost:$port CLOUD_TPU_TASK_ID=0
    export ALLOW_MULTIPLE_LIBTPU_LOAD=1
fi
JAX_PLATFORMS=tpu exec "${SUMRANK:-sumrank}" serve "$@"
