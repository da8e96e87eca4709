#!/usr/bin/env bash
# Stands in for sbatch: runs a copy of the script now, and again whenever it was requeued.

printf '%s\0' sbatch "$@" $'\n' >>"$STAGE/calls"
while [[ $1 == -* ]]; do shift; done
cp "$1" "$STAGE/spooled"
shift
export SLURM_JOB_ID=77
while true; do
  "$STAGE/spooled" "$@" &
  echo $! >"$STAGE/batch.pid"
  wait $!
  status=$?
  rm "$STAGE/requeued" 2>/dev/null || exit "$status"
  export SLURM_RESTART_COUNT=$((SLURM_RESTART_COUNT + 1))
done
