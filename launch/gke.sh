#!/usr/bin/env bash
# Submits a run to a TPU slice of a GKE cluster, through xpk.
#
#   launch/gke.sh --cluster=NAME --workload=NAME --tpu-type=TYPE --repository=REPOSITORY \
#     [OPTIONS] -- --config=NAME --workdir=gs://BUCKET/RUN [OVERRIDES]
#
#   --repository=REPOSITORY  Build this checkout, and push it there under a new tag
#   --docker-image=IMAGE     Or use an image that was pushed before
#   --env=NAME[=VALUE]       Set a variable on the hosts, by default to its value here. Repeatable
#   --grace=300              Seconds that an evicted or deleted host has to save
#   --max-restarts=10        How often the run restarts after a preemption or a crash
#   --python=PATH            Reads the config. The default is the checkout's .venv, or else python
#   --dry-run                Print the commands and run nothing
#
# Other options, such as --project, --zone, --priority and --storage, go to xpk workload create.

set -eo pipefail
source "$(dirname "$0")/common.sh"

cluster='' workload='' tpu_type='' repository='' docker_image='' grace=300 max_restarts=10
parse_options "cluster workload tpu-type repository docker-image env grace max-restarts \
python" "$@"
require cluster workload tpu_type
require_numbers grace max_restarts
[[ $repository$docker_image && ! ($repository && $docker_image) ]] ||
  refuse "Give either --repository, to build an image, or --docker-image."
require_workdir
hosts=mounted
if [[ " ${tool_flags[*]}" != *" --storage"* ]]; then
  require_bucket
  [[ $docker_image ]] || hosts=gke
fi
require_tools xpk
[[ $docker_image ]] || require_shipped_config
! config_is_shipped || ask_needs "$hosts" # Otherwise the config is the image's own.

# A private file keeps the values off every command line. xpk puts each between double quotes in
# YAML as it is, and Kubernetes reads $$ as $.
if ((${#variables[@]})); then
  [[ ${variables[*]} != *$'\n'* ]] || refuse "xpk cannot pass on a variable with a line break."
  env_file=$(mktemp)
  trap 'rm -f "$env_file"' EXIT
  printf '%s\n' "${variables[@]}" | sed 's/[\\"]/\\&/g; s/\$/$$/g' >"$env_file"
  tool_flags+=(--env-file="$env_file")
fi

if [[ $repository ]]; then
  require_tools docker
  # A node keeps the images that it has pulled, so a tag is never used twice.
  docker_image=$repository:$workload-$(date -u +%Y%m%d-%H%M%S)
  build_image tpu "$docker_image" --platform=linux/amd64
  run docker push "$docker_image"
elif ((${#extras[@]})); then
  require_tools docker
  run docker run --rm --platform=linux/amd64 --entrypoint=python "$docker_image" \
    -m comap_jax.launching installed "${extras[@]}" ||
    refuse "$docker_image may lack what the run needs: ${extras[*]}. --repository builds an image."
fi

# xpk writes the command on one line of a YAML file, which %q allows for. Kubernetes then reads $$
# as $, and bash runs it in a subshell, where exec lets SIGTERM reach Python.
command=$(LC_ALL=C && printf ' %q' python -m comap_jax.main --distributed "${arguments[@]}")
dollar=\$
command=exec${command//$dollar/$dollar$dollar}

# xpk restarts on statuses from 127 up. The others are added, but for 2: a user's mistake.
run xpk workload create --cluster="$cluster" --workload="$workload" --tpu-type="$tpu_type" \
  --docker-image="$docker_image" --max-restarts="$max_restarts" \
  --restart-on-exit-codes=1,3-126 --termination-grace-period-seconds="$grace" \
  "${tool_flags[@]}" --command="$command"
