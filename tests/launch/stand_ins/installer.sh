#!/usr/bin/env bash
# Stands in for a TPU image's `python3`, which installs uv, for that uv, and for sudo.

[[ ! -e $STAGE/no-network ]] || { echo "no network" >&2 && exit 2; }
printf '%s\0' "${0##*/}" "$@" $'\n' >>"$STAGE/installs"
case $1 in
  -m) mkdir -p tools/bin && ln -s "$0" tools/bin/uv ;;
  venv) mkdir -p .venv/bin && ln -s "$STAGE/bin/python" .venv/bin/python ;;
esac
