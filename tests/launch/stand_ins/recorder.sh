#!/usr/bin/env bash
# Stands in for docker, scontrol and xpk, which only have to be called correctly.

tool=${0##*/}
printf '%s\0' "$tool" "$@" $'\n' >>"$STAGE/calls"
[[ ! -e $STAGE/fail-$tool ]] || exit 1
[[ "$tool $1" != "scontrol requeue" ]] || : >"$STAGE/requeued"
for word; do
  [[ $word != --env-file=* ]] || cp -p "${word#*=}" "$STAGE/env-file"
done
