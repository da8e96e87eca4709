#!/usr/bin/env bash
# Builds the image of this checkout.
#
#   launch/docker.sh [OPTIONS]
#
#   --accelerator=cpu  cpu, cuda or tpu
#   --tag=IMAGE        The default is comap_jax:ACCELERATOR
#   --dry-run          Print the command and run nothing
#
# Other options, such as --platform, go to docker build.

set -eo pipefail
source "$(dirname "$0")/common.sh"

accelerator=cpu tag=''
parse_options "accelerator tag" "$@"
[[ $accelerator =~ ^(cpu|cuda|tpu)$ ]] || refuse "--accelerator must be cpu, cuda or tpu."
((${#arguments[@]} == 0)) || refuse "This only builds. Give the run's arguments to docker run."
require_tools docker

run docker build --file="$root/launch/Dockerfile" --build-arg="ACCELERATOR=$accelerator" \
  --tag="${tag:-comap_jax:$accelerator}" "${tool_flags[@]}" "$root"
