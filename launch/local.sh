#!/usr/bin/env bash
# Runs several hosts as processes of this machine.
#
#   launch/local.sh [OPTIONS] -- --config=NAME --workdir=DIR [OVERRIDES]
#
#   --hosts=2          How many processes
#   --gpus-per-host=0  GPUs for each process. With 0, they run on the CPU
#   --port=PORT        The coordinator's port. The default is a free one
#   --python=python    The interpreter that has comap_jax installed
#   --dry-run          Print the commands and run nothing

set -eo pipefail
source "$(dirname "$0")/common.sh"

hosts=2 gpus_per_host=0 port='' python=python
parse_options "hosts gpus-per-host port python" "$@"
((${#tool_flags[@]} == 0)) || refuse "Unknown option ${tool_flags[0]%%=*}. --help lists them."
require_numbers hosts gpus_per_host
((hosts > 0)) || refuse "--hosts must be at least 1."
require_workdir
command -v "$python" >/dev/null || refuse "$python is not on the PATH. Give --python=PATH."
[[ $port ]] || port=$("$python" -c 'import socket
print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
require_numbers port

# A process that is signalled twice quits without saving, so only Ctrl-C is ever repeated.
stopping='' woken=''
# shellcheck disable=SC2329 # A trap calls it.
forward() {
  local pid
  woken=1
  [[ ! $stopping || $1 == INT ]] || return 0
  stopping=1
  for pid in $(jobs -pr); do kill -s "$1" "$pid" 2>/dev/null || true; done
}
trap 'forward INT' INT
trap 'forward TERM' TERM HUP

pids=()
set -m # In process groups of their own, the hosts get no second Ctrl-C from the terminal.
for ((host = 0; host < hosts; host++)); do
  devices=JAX_PLATFORMS=cpu
  if ((gpus_per_host)); then
    first=$((host * gpus_per_host))
    devices=JAX_LOCAL_DEVICE_IDS=$(device_ids "$first" "$gpus_per_host")
  fi
  command=(env "$devices" "$python" -m comap_jax.main
    --coordinator="127.0.0.1:$port" --hosts="$hosts" --host="$host" "${arguments[@]}")
  if [[ $dry_run ]]; then
    quote "${command[@]}"
  elif [[ ! $stopping ]]; then
    "${command[@]}" </dev/null &
    pids+=($!)
  fi
done
set +m

statuses=()
[[ $dry_run ]] || ((${#pids[@]} == hosts)) || statuses=(143) # Stopped before all had started.
for pid in "${pids[@]}"; do
  woken=1
  while [[ $woken ]]; do # A signal ends `wait` early.
    woken='' status=0
    wait "$pid" || status=$?
  done
  statuses+=("$status")
done
exit "$(worst "${statuses[@]}")"
