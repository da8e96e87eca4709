#!/usr/bin/env bash
# The batch script of slurm.sh: slurm_job.sh MAX_RESTARTS COMMAND...
# Slurm runs a copy of it from another folder, so it stands alone.

max_restarts=$1
shift

# This shell is signalled only when Slurm ends the job itself, as after scancel. It then waits
# for the hosts to save, and must not bring the job back.
ended=''
trap 'ended=1' TERM

"$@"
status=$?

if ((status == 143)) && [[ ! $ended ]]; then
  if ((${SLURM_RESTART_COUNT:-0} < max_restarts)); then
    scontrol requeue "$SLURM_JOB_ID"
  else
    echo "Not requeued: --max-restarts=$max_restarts is used up. The same command resumes." >&2
  fi
fi
exit "$status"
