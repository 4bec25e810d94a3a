#!/usr/bin/env bash
# Train on every host of a TPU slice, on which `sumrank` is installed. Run it from your own machine.
#   TPU=NAME ZONE=ZONE [SERVER=HOST] train/pod.sh RECIPE gs://BUCKET/FOLDER [OPTION]...
# SERVER is a TPU VM, apart from the slice, that runs the teacher and reward model on its loopback:
#   serve/tpu.sh jetstream --config RECIPE --set serve.jetstream.source=train.grpo.ranker.model
# Each host reaches it through an SSH tunnel, since JetStream has no authentication.
set -euo pipefail
recipe=$1 output=$2 port=${PORT:-9001}
shift 2

command=$(printf '%q ' "${SUMRANK:-sumrank}" train all --distributed --config "$recipe" --output "$output" "$@")
if [[ -n ${SERVER:-} ]]; then
    command="ssh -N -L $port:127.0.0.1:$port $(printf %q "$SERVER") & trap \"kill \$!\" EXIT; $command"
fi
exec gcloud compute tpus tpu-vm ssh "$TPU" --zone "$ZONE" --worker all --command "$command"
