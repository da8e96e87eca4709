#!/usr/bin/env bash
# Queues for a TPU slice, runs on it, replaces it if it is preempted, and deletes it at the end.
#
#   launch/tpu.sh --project=ID --zone=ZONE --accelerator-type=TYPE [OPTIONS] \
#     -- --config=NAME --workdir=gs://BUCKET/RUN [OVERRIDES]
#
#   --name=comap             How the name of each queued resource begins
#   --runtime-version=IMAGE  The default follows from the accelerator type
#   --env=NAME[=VALUE]       Set a variable on the hosts, by default to its value here. Repeatable
#   --max-restarts=20        How often the run restarts after a preemption
#   --max-retries=1          How often in a row it restarts after a crash
#   --grace=300              Seconds that the hosts have to save, or to follow one that failed
#   --poll=30                Seconds between looks at the slice
#   --python=PATH            Reads the config. The default is the checkout's .venv, or else python
#   --dry-run                Print the commands and run nothing
#
# Other options, such as --spot and --service-account, go to gcloud's queued-resources create.
# Ctrl-C saves the run and deletes the slice. A second Ctrl-C does not wait for the save.

set -eo pipefail
source "$(dirname "$0")/common.sh"

name=comap project='' zone='' accelerator_type='' runtime_version=''
max_restarts=20 max_retries=1 grace=300 poll=30
parse_options "name project zone accelerator-type runtime-version env max-restarts max-retries \
grace poll python" "$@"
require project zone accelerator_type
case $accelerator_type in
  v4-*) : "${runtime_version:=tpu-ubuntu2204-base}" ;;
  v5litepod-*) : "${runtime_version:=v2-alpha-tpuv5-lite}" ;;
  v5p-*) : "${runtime_version:=v2-alpha-tpuv5}" ;;
  v6e-*) : "${runtime_version:=v2-alpha-tpuv6e}" ;;
  v5e-*) refuse "gcloud spells $accelerator_type as v5litepod-${accelerator_type#*-}." ;;
esac
require runtime_version
require_numbers max_restarts max_retries grace
[[ $poll =~ ^[0-9]*\.?[0-9]+$ ]] || refuse "--poll must be a number of seconds."
[[ $name =~ ^[a-z][a-z0-9-]*$ ]] || refuse "--name takes lower-case letters, digits and hyphens."
require_workdir
require_bucket
require_shipped_config
require_tools gcloud
ask_needs tpu

main=(python -m comap_jax.main --distributed "${arguments[@]}")
where=(--project="$project" --zone="$zone")
resource='' # The queued resource to delete. Its name is new, so it is never someone else's.
stopping='' # The status to exit with, once a signal has come.
deadline='' # When to stop waiting for the hosts, in $SECONDS.
woken=''    # Whether a signal has come since the last pause.

# gcloud's progress messages are shown only if it fails.
cloud() {
  run gcloud compute tpus "$@" "${where[@]}" --quiet </dev/null 2>"$scratch/errors" && return 0
  say "$(cat "$scratch/errors")"
  return 1
}

on_hosts() {
  cloud tpu-vm ssh "$resource" --worker=all --ssh-flag=-oConnectTimeout=15 \
    --ssh-flag=-oServerAliveInterval=15 --command="${2}bash comap/launch/tpu_host.sh $1"
}

create() {
  cloud queued-resources create "$resource" --node-id="$resource" \
    --accelerator-type="$accelerator_type" --runtime-version="$runtime_version" "${tool_flags[@]}"
}

list() {
  cloud queued-resources list --format='value(name.basename(),state.state,state.stateInitiator)'
}

# If gcloud repeats the command, it must not unpack the files again under the running job.
start() {
  cloud tpu-vm scp "$scratch/comap.tar.gz" "$resource:comap.tar.gz" --worker=all &&
    on_hosts start 'mkdir -p comap && { [ -d comap/state ] || tar -xzf comap.tar.gz -C comap; } && '
}

delete() { cloud queued-resources delete "$resource" --force; }

# Fails if the service cannot be asked, which says nothing about the slice.
state() {
  list | awk -v name="$resource" '
    BEGIN { state = "DELETED" }
    $1 == name && $2 != "DELETING" && !($2 ~ /^SUSPEND/ && $3 == "USER") { state = $2 }
    END { print state }'
}

# A signal cuts it short, even one that came just before.
pause() {
  sleep "$poll" >/dev/null 2>&1 &
  { [[ ! $woken ]] && wait $!; } || kill $! 2>/dev/null || true
  woken=''
}

# Prints what tpu_host.sh installs.
needs() {
  echo "extras=$(with_extras tpu gcs) packages=(${packages[*]}) tagger=$(quote "${taggers[*]}")"
}

# Packed once, so that every restart runs the same code. The variables travel in a file that only
# the user can read, and on no command line.
pack() {
  local variable index
  needs >"$scratch/needs.sh"
  mkdir "$scratch/files"
  for ((index = 0; index < ${#copies[@]}; index += 2)); do
    mkdir -p "$(dirname "$scratch/${copies[index]}")"
    ln -s "${copies[index + 1]}" "$scratch/${copies[index]}"
  done
  {
    for variable in "${variables[@]}"; do quote export "$variable"; done
    quote exec "${main[@]}"
  } >"$scratch/job.sh"
  tar -czhf "$scratch/comap.tar.gz" --exclude=__pycache__ --exclude=.git \
    -C "$scratch" job.sh needs.sh files \
    -C "$root" comap_jax configs launch/tpu_host.sh LICENSE README.md pyproject.toml setup.py
}

await_slice() {
  local now shown=''
  until [[ $stopping ]]; do
    if now=$(state); then
      [[ $now == "$shown" ]] || say "$resource is $now."
      shown=$now
      case $now in
        ACTIVE) return 0 ;;
        FAILED) say "$(cloud queued-resources describe "$resource" --format='yaml(state)')" ;;
      esac
      [[ ! $now =~ ^(FAILED|SUSPEND|DELETED) ]] || return 1
    fi
    pause
  done
  return 1
}

# Shows the hosts' output until they have all exited, and returns their status.
follow() {
  local now report codes status=0 misses=0
  until [[ $deadline ]] && ((SECONDS >= deadline)); do
    [[ ! $stopping ]] || on_hosts stop || true
    if now=$(state); then
      [[ $now == ACTIVE ]] || break
      if report=$(on_hosts status) && [[ $report == *"status "* ]]; then
        misses=0
        on_hosts log || true
        read -ra codes <<<"$(awk '/^status [0-9]+$/ { printf "%s ", $2 }' <<<"$report")"
        status=$(worst "${codes[@]}")
        [[ $report == *"status running"* ]] || return "$status"
        ((status == 0)) || : "${deadline:=$((SECONDS + grace))}"
      elif ((++misses == 3)); then
        break
      fi
    fi
    pause
  done
  return $((status ? status : 1))
}

# Deletion is refused while a slice is being provisioned or suspended, so it is tried for a while.
release() {
  local tries now
  [[ $resource ]] || return 0
  say "Deleting $resource."
  for ((tries = 0; tries < 40; tries++)); do
    if delete >/dev/null || { now=$(list) && [[ $now != *"$resource"$'\t'* ]]; }; then
      resource=''
      return 0
    fi
    pause
  done
  say "error: $resource could not be deleted and MAY STILL BE BILLED. Run:"
  say "  $(dry_run=1 delete)"
  resource=''
  return 1
}

# shellcheck disable=SC2329 # A trap calls it.
finish() {
  local status=$?
  trap '' INT TERM HUP
  release || status=1
  rm -rf "$scratch"
  exit "$status"
}

# shellcheck disable=SC2329 # A trap calls it.
interrupt() {
  woken=1
  if [[ ! $stopping ]]; then
    stopping=$1 deadline=$((SECONDS + grace))
    say "Stopping: the run saves, then its slice is deleted."
  elif (($1 == 130)); then
    deadline=0
  fi
}

umask 077
scratch=$(mktemp -d)
trap finish EXIT
trap 'interrupt 130' INT
trap 'interrupt 143' TERM HUP
trap '' PIPE
prefix=$name-$(date -u +%m%d-%H%M%S)-$RANDOM

if [[ $dry_run ]]; then
  (
    resource=$prefix-0
    create && list && start && on_hosts status && on_hosts log && delete
    for variable in "${variables[@]}"; do echo "# Each host gets \$${variable%%=*}."; done
    echo "# Each host installs: $(needs)"
    echo "# Each host runs:"
    quote "${main[@]}"
  )
  exit 0
fi

pack
restarts=0 retries=0
for ((attempt = 0; ; attempt++)); do
  resource=$prefix-$attempt deadline='' status=0
  say "Queueing. If this script is killed, delete the slice with:"
  say "  $(dry_run=1 delete)"
  if ! create; then
    status=1
    ((attempt > 0)) || exit "${stopping:-1}" # The request itself is wrong.
  else
    { await_slice && start && follow; } || status=$?
    ((status != 0 && status != 2)) || exit "$status"
    now=$(state) || now=UNKNOWN
    case $now in
      SUSPEND*) status=143 ;;
      DELETED) say "$resource was deleted from outside, so it is not replaced." && exit 130 ;;
    esac
  fi
  [[ ! $stopping ]] && ((status != 130)) || exit "${stopping:-130}"

  if ((status == 143)); then
    retries=0
    ((++restarts <= max_restarts)) || break
    say "Preempted. Restart $restarts of $max_restarts."
  else
    ((++retries <= max_retries)) || break
    say "Failed with status $status. Retry $retries of $max_retries."
  fi
  release
  [[ ! $stopping ]] || exit "$stopping"
done
say "Giving up with status $status. The same command resumes the run."
exit "$status"
