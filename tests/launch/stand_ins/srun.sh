#!/usr/bin/env bash
# Stands in for srun: runs two tasks, and exits with the higher status.

printf '%s\0' srun "$@" $'\n' >>"$STAGE/calls"
while [[ $1 == -* ]]; do shift; done
HOST=1 "$@" &
HOST=0 "$@"
first=$?
wait $!
second=$?
exit $((first > second ? first : second))
