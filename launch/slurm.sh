#!/usr/bin/env bash
# Submits a run to Slurm: one process on each node, with all of the node's GPUs.
#
#   launch/slurm.sh --gpus-per-node=N [OPTIONS] -- --config=NAME --workdir=DIR [OVERRIDES]
#
#   --gpus-per-node=[TYPE:]N  GPUs on each node
#   --cpus-per-task=N         Cores on each node. The default is 4 for each GPU
#   --grace=300               Seconds before the time limit at which the run starts to save
#   --max-restarts=20         How often the job may requeue itself
#   --python=python           The interpreter that has comap_jax installed
#   --dry-run                 Print the commands and run nothing
#
# Other options, such as --nodes, --time, --mem and --partition, go to sbatch.

set -eo pipefail
source "$(dirname "$0")/common.sh"

gpus_per_node='' cpus_per_task='' grace=300 max_restarts=20 python=python
parse_options "gpus-per-node cpus-per-task grace max-restarts python" "$@"
require gpus_per_node
[[ $gpus_per_node =~ ^([^:,]+:)?([1-9][0-9]*)$ ]] || refuse "--gpus-per-node takes N or TYPE:N."
gpus=${BASH_REMATCH[2]}
: "${cpus_per_task:=$((4 * gpus))}"
require_numbers cpus_per_task grace max_restarts
for flag in "${tool_flags[@]}"; do
  [[ $flag != --ntasks* && $flag != -n* ]] || refuse "Each node runs one task: give --nodes=N."
done
require_workdir
require_tools sbatch
interpreter=$(command -v "$python") || refuse "$python is not on the PATH. Give --python=PATH."
ask_needs here

# Without the device ids, JAX would give each task one GPU. A host that has saved and exited must
# not end the others at once, whatever the cluster's defaults are.
step=(srun --ntasks-per-node=1 --cpus-per-task="$cpus_per_task" --export=ALL --label
  --kill-on-bad-exit=0 --wait="$grace"
  env JAX_LOCAL_DEVICE_IDS="$(device_ids 0 "$gpus")" PYTHONUNBUFFERED=1
  "$interpreter" -m comap_jax.main --distributed "${arguments[@]}")

# Slurm sends this signal to the tasks themselves. Sent to srun, it would kill them unsaved.
run sbatch --job-name=comap --ntasks-per-node=1 --gpus-per-node="$gpus_per_node" \
  --cpus-per-task="$cpus_per_task" --signal="TERM@$grace" --requeue --open-mode=append \
  "${tool_flags[@]}" "$root/launch/slurm_job.sh" "$max_restarts" "${step[@]}"
