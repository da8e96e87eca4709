#!/usr/bin/env bash
# Stands in for `gcloud compute tpus`, with a slice of two hosts that are folders of $STAGE/cloud.
# A slice takes its states from a line of $STAGE/states. The last state lasts.

printf '%s\0' gcloud "$@" $'\n' >>"$STAGE/calls"
[[ "$1 $2" == "compute tpus" ]] || exit 2
action="$3 $4" name=$5
case $action in
  "queued-resources create") known="node-id accelerator-type runtime-version spot" ;;
  "queued-resources list" | "queued-resources describe") known=format ;;
  "queued-resources delete") known=force ;;
  "tpu-vm ssh") known="worker command ssh-flag" ;;
  "tpu-vm scp") known=worker ;;
  *) exit 2 ;;
esac
for word; do
  key=${word%%=*}
  if [[ $word == --* && " $known project zone quiet " != *" ${key#--} "* ]]; then
    echo "unrecognized arguments: $word" >&2
    exit 2
  fi
  [[ $key != --command ]] || command=${word#*=}
done

# Each file $STAGE/fail-VERB* makes one call fail.
for fault in "$STAGE/fail-$4"*; do
  [[ ! -e $fault ]] || { rm "$fault" && echo "$4 failed" >&2 && exit 1; }
done

cd "$STAGE/cloud" || exit
case $4 in
  create)
    mkdir "$name" "$name/0" "$name/1"
    awk -v line=$((${name##*-} + 1)) 'NR <= line { last = $0 } END { print last }' ../states \
      >"$name/states"
    ;;
  list)
    printf 'someone-elses\tACTIVE\t\n'
    for name in *; do
      [[ -e $name/states ]] || continue
      read -r now later <"$name/states"
      [[ ! $later ]] || echo "$later" >"$name/states"
      printf '%s\t%s\n' "$name" "${now/:/$'\t'}"
    done
    ;;
  describe) echo "message: no capacity" ;;
  delete) rm "$name/states" ;;
  scp) cp "$5" "${6%%:*}/0/${6#*:}" && cp "$5" "${6%%:*}/1/${6#*:}" ;;
  ssh) # Twice for host 1, as after a dropped connection, unless the output matters.
    hosts=(0 1)
    [[ $command == *status || $command == *log ]] || hosts+=(1)
    for host in "${hosts[@]}"; do
      cd "$STAGE/cloud/$name/$host" || exit
      env -i PATH="$STAGE/image:$STAGE/system" STAGE="$STAGE" HOST="$host" \
        HOSTNAME="t1v-w-$host" bash -c "$command" || exit
    done
    ;;
esac
