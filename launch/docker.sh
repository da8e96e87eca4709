#!/usr/bin/env bash
# Builds the image of this checkout, with the software that a config needs.
#
#   launch/docker.sh [OPTIONS] [-- --config=NAME [OVERRIDES]]
#
#   --accelerator=cpu  cpu, cuda or tpu
#   --tag=IMAGE        The default is comap_jax:ACCELERATOR
#   --python=PATH      Reads the config. The default is the checkout's .venv, or else python
#   --dry-run          Print the command and run nothing
#
# Other options, such as --platform, go to docker build.

set -eo pipefail
source "$(dirname "$0")/common.sh"

accelerator=cpu tag=''
parse_options "accelerator tag python" "$@"
[[ $accelerator =~ ^(cpu|cuda|tpu)$ ]] || refuse "--accelerator must be cpu, cuda or tpu."
require_tools docker
((${#arguments[@]} == 0)) || ask_needs image

build_image "$accelerator" "${tag:-comap_jax:$accelerator}" "${tool_flags[@]}"
