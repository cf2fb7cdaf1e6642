# shellcheck shell=bash
# Turns topic and group specs into the JSON that the broker keeps in its store.

topic_entries=()
group_entries=()

add_topic() {
  local pattern='^([a-zA-Z0-9%_-]+)(:(NORMAL|FIFO|DELAY|TRANSACTION|PRIORITY)(:([1-9][0-9]{0,2}))?)?$'
  [[ $1 =~ $pattern ]] || die "bad topic '$1': expected NAME[:TYPE[:QUEUES]], with a NAME of letters," \
    "digits, %, _ and -, a TYPE of NORMAL, FIFO, DELAY, TRANSACTION or PRIORITY, and 1 to 999 QUEUES"
  local name=${BASH_REMATCH[1]} type=${BASH_REMATCH[3]:-NORMAL} queues=${BASH_REMATCH[5]:-4} entry
  printf -v entry '"%s":{"topicName":"%s","readQueueNums":%d,"writeQueueNums":%d,"perm":6,"attributes":{"message.type":"%s"}}' \
    "$name" "$name" "$queues" "$queues" "$type"
  topic_entries+=("$entry")
}

add_group() {
  local pattern='^([a-zA-Z0-9%_-]+)(:fifo)?(:retries)?$'
  [[ $1 =~ $pattern ]] || die "bad group '$1': expected NAME, NAME:fifo, NAME:retries or" \
    "NAME:fifo:retries, with a NAME of letters, digits, %, _ and -"
  local name=${BASH_REMATCH[1]} fifo=${BASH_REMATCH[2]} retries=${BASH_REMATCH[3]} fields=''
  [[ -z $fifo ]] || fields+=',"consumeMessageOrderly":true'
  if [[ -n $retries ]]; then
    fields+=',"retryMaxTimes":2,"groupRetryPolicy":{"type":"CUSTOMIZED","customizedRetryPolicy":{"next":[1000,1000,1000]}}'
    # Made now, so that a consumer can subscribe before the first dead letter.
    add_topic "%DLQ%$name:NORMAL:1"
  fi
  # Admin calls find a group's broker by the route of this topic.
  add_topic "%RETRY%$name:NORMAL:1"
  group_entries+=("\"$name\":{\"groupName\":\"$name\"$fields}")
}

# add_numbered KIND SPEC: adds SPEC, once for each number if its name ends in a range.
add_numbered() {
  local pattern='^(.*[^0-9])([0-9]+)\.\.([0-9]+)(:.*)?$' n
  if [[ $2 =~ $pattern ]]; then
    local stem=${BASH_REMATCH[1]} first=${BASH_REMATCH[2]} last=${BASH_REMATCH[3]} rest=${BASH_REMATCH[4]}
    for ((n = 10#$first; n <= 10#$last; n++)); do "add_$1" "$stem$n$rest"; done
  else
    "add_$1" "$2"
  fi
}

read_catalog() {
  local kind spec suite suites='' line=0 location
  while IFS=$' \t\r' read -r kind spec || [[ -n $kind ]]; do
    # shellcheck disable=SC2034 # die prints it
    location="$1:$((++line)): "
    case $kind:$spec in
      : | \#*) ;;
      suites:*) suites=$spec ;;
      topic:*@* | group:*@*)
        [[ -n $suites ]] || die "@ needs a 'suites' line above it"
        for suite in $suites; do add_numbered "$kind" "${spec//@/$suite}"; done
        ;;
      topic:* | group:*) add_numbered "$kind" "$spec" ;;
      *) die "expected 'topic', 'group' or 'suites', found '$kind'" ;;
    esac
  done <"$1"
}

write_catalog() {
  local IFS=,
  mkdir -p "$1"
  echo "{\"topicConfigTable\":{${topic_entries[*]-}}}" >"$1/topics.json"
  echo "{\"subscriptionGroupTable\":{${group_entries[*]-}}}" >"$1/subscriptionGroup.json"
}
