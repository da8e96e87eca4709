#!/usr/bin/env bash
# Stands in for a TPU image's `python3`, which installs uv, and for that uv.

[[ ! -e $STAGE/no-network ]] || { echo "no network" >&2 && exit 2; }
case $1 in
  -m) mkdir -p tools/bin && ln -s "$0" tools/bin/uv ;;
  venv) mkdir -p .venv/bin && ln -s "$STAGE/bin/python" .venv/bin/python ;;
esac
