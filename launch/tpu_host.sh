#!/usr/bin/env bash
# What tpu.sh runs on each host: tpu_host.sh start | status | log | stop
# gcloud repeats a command whose connection drops, so each of these is safe to repeat.

set -eo pipefail
cd "$(dirname "$0")/.."

case $1 in
  start) # Detached, so that the run outlives the connection. The lock is held while it lives.
    mkdir state 2>/dev/null || exit 0
    exec 9>state/lock
    flock 9
    setsid bash launch/tpu_host.sh supervise </dev/null >state/log 2>&1 &
    ;;
  supervise)
    trap : TERM
    status=0
    bash launch/tpu_host.sh job 9>&- || status=$?
    echo "$status" >state/status
    ;;
  job) # The image's own Python may be too old, so uv fetches one.
    echo $$ >state/pid
    extras='' packages=() tagger=''
    # shellcheck source=/dev/null
    source needs.sh
    if ((${#packages[@]})); then # A new host's own upgrades may hold apt's locks for a while.
      for _ in {1..30}; do
        sudo apt-get -qq update && break
        sleep 10
      done
      sudo DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 install \
        "${packages[@]}" >/dev/null || exit 1
    fi
    python3 -m pip install --quiet --target tools uv || exit 1
    tools/bin/uv venv --quiet --seed --python 3.12 .venv || exit 1
    tools/bin/uv pip install --quiet --python .venv -e ".[$extras]" || exit 1
    [[ ! $tagger ]] || .venv/bin/python -m spacy download "$tagger" || exit 1
    PATH=$PWD/.venv/bin:$PATH PYTHONUNBUFFERED=1 exec bash job.sh
    ;;
  status) # A host that has rebooted has neither the lock nor a status.
    if ! flock -n state/lock true; then
      echo "status running"
    else
      echo "status $(cat state/status 2>/dev/null || echo 1)"
    fi
    ;;
  log) # The lines since the last call.
    shown=$(cat state/shown 2>/dev/null || echo 0)
    lines=$(wc -l <state/log)
    awk -v from="$shown" -v to="$lines" -v host="${HOSTNAME##*-}" \
      'NR > from && NR <= to { print host ": " $0 }' state/log
    echo "$lines" >state/shown
    ;;
  stop) # Only once: after a second signal the run would quit without saving.
    if [[ -s state/pid && ! -e state/status ]] && mkdir state/stopped 2>/dev/null; then
      kill -s TERM "$(cat state/pid)" || true
    fi
    ;;
esac
