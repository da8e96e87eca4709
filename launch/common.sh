# What the launchers share: options, quoting and dry runs. It is sourced, not run.
# shellcheck shell=bash disable=SC2034

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
dry_run=''
arguments=()  # What follows `--`, for comap_jax.main.
tool_flags=() # Options that the launcher does not know, for the tool that it calls.
variables=()  # NAME=VALUE for each --env. They may be secrets, so they are never printed.
extras=() packages=() taggers=() copies=() overrides=() # What ask_needs finds.

# The interpreter of tpu.sh, gke.sh and docker.sh, which only reads the config.
python=$root/.venv/bin/python
[[ -x $python ]] || python=python

# A closed terminal or pipe must not keep a launcher from cleaning up.
say() { printf '%s\n' "$*" >&2 || true; }

refuse() {
  say "error: $*"
  exit 2
}

# parse_options "some-name other" "$@" stores --some-name=VALUE in $some_name.
parse_options() {
  local known=" $1 " key
  shift
  while (($#)) && [[ $1 != -- ]]; do
    key=${1%%=*}
    key=${key#--}
    if [[ $1 == --help || $1 == -h ]]; then
      sed -n '2,/^$/s/^# \{0,1\}//p' "$0"
      exit 0
    elif [[ $1 == --dry-run ]]; then
      dry_run=1
    elif [[ $1 == --config* || $1 == --workdir* || $key == mode ]]; then
      refuse "Put --$key after --, with the other arguments of comap_jax.main."
    elif [[ $1 != --* || $known != *" $key "* ]]; then
      tool_flags+=("$1")
    elif [[ $1 != *=?* ]]; then
      refuse "--$key needs a value: write --$key=VALUE."
    elif [[ $key == env ]]; then
      add_variable "${1#*=}"
    else
      printf -v "${key//-/_}" %s "${1#*=}"
    fi
    shift
  done
  arguments=("${@:2}")
}

add_variable() {
  local entry=$1
  [[ ${entry%%=*} =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]] || refuse "--env takes NAME or NAME=VALUE."
  if [[ $entry != *=* ]]; then
    # Not named in the message, since it may be a token given in place of its variable.
    entry+="=$(printenv "$entry")" || refuse "--env names a variable that is not exported."
  fi
  variables+=("$entry")
}

require() {
  local key
  for key; do
    [[ ${!key} ]] || refuse "Give --${key//_/-}=VALUE. --help lists the options."
  done
}

require_numbers() {
  local key
  for key; do
    [[ ${!key} =~ ^(0|[1-9][0-9]*)$ ]] || refuse "--${key//_/-} must be a whole number."
  done
}

require_tools() {
  local tool
  for tool; do
    [[ $dry_run ]] || command -v "$tool" >/dev/null || refuse "$tool is not on the PATH."
  done
}

# Prints the value of one of comap_jax.main's flags, given as `--flag=value` or `--flag value`.
argument() {
  local word previous='' value=''
  for word in "${arguments[@]}"; do
    [[ $word != "$1="* ]] || value=${word#*=}
    [[ $previous != "$1" ]] || value=$word
    previous=$word
  done
  printf %s "$value"
}

require_workdir() {
  [[ $(argument --workdir) || $(argument --mode) == check ]] ||
    refuse "Give the run's arguments after --, such as: -- --config=smoke --workdir=DIR"
}

# Cloud hosts lose their disks when the run ends.
require_bucket() {
  local workdir
  workdir=$(argument --workdir)
  [[ ! $workdir || $workdir == gs://?* ]] ||
    refuse "--workdir must be a gs:// path: $workdir would be deleted with the hosts."
}

config_is_shipped() {
  local config
  config=$(argument --config)
  config=${config#./}
  [[ ! $config || -f $root/configs/$config.py || ($config == configs/* && -f $root/$config) ]]
}

require_shipped_config() {
  config_is_shipped || refuse "The hosts will not find --config=$(argument --config)." \
    "Give NAME for a file configs/NAME.py."
}

# ask_needs HOSTS reads the run's config, and exits if such hosts could not run it.
ask_needs() {
  local answer
  "$python" -c 'import comap_jax.main' 2>/dev/null ||
    refuse "The config is read here first, and $python lacks comap_jax. Give --python=PATH."
  answer=$("$python" -m comap_jax.launching "$1" "$root" "${arguments[@]}") || exit
  eval "$answer"
  arguments+=("${overrides[@]}")
}

# Prints the extras for pip: these, and those that ask_needs found.
with_extras() {
  local IFS=, all=("$@" "${extras[@]}")
  echo "${all[*]}"
}

# build_image ACCELERATOR TAG [FLAGS] builds this checkout, with what ask_needs found.
build_image() {
  run docker build --file="$root/launch/Dockerfile" --build-arg="ACCELERATOR=$1" \
    --build-arg="EXTRAS=$(with_extras gcs)" --build-arg="PACKAGES=${packages[*]}" \
    --build-arg="TAGGER=${taggers[*]}" --tag="$2" "${@:3}" "$root"
}

# Prints words as a line that a shell reads back as the same words.
quote() {
  local word line='' plain='^[A-Za-z0-9_./:=,@%+-]+$' mark=\' escaped=\'\"\'\"\'
  for word; do
    [[ $word =~ $plain ]] || word=\'${word//$mark/$escaped}\'
    line+=" $word"
  done
  printf '%s\n' "${line# }"
}

run() {
  if [[ $dry_run ]]; then quote "$@"; else "$@"; fi
}

# Prints the status that stands for all hosts. A mistake comes before the crashes that it causes
# on other hosts, and a crash before a requested stop.
worst() {
  local code rank best=0 chosen=0
  for code; do
    case $code in
      0) rank=0 ;;
      130 | 143) rank=1 ;;
      2) rank=3 ;;
      *) rank=2 ;;
    esac
    if ((rank > best)); then best=$rank chosen=$code; fi
  done
  echo "$chosen"
}

# device_ids 2 3 prints 2,3,4.
device_ids() {
  local id ids=$1
  for ((id = $1 + 1; id < $1 + $2; id++)); do ids+=,$id; done
  echo "$ids"
}
