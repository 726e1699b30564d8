#!/bin/sh
# A verify hook that holds the run while Prometheus has a critical alert firing. It needs curl and jq.
#
#   [drivers.hooks]
#   verify = "PROMETHEUS=http://prometheus.example.org:9090 examples/prometheus-verify.sh"
#
# QUERY may be any expression that returns a series for each thing wrong. No answer is a failure too.
set -eu
: "${PROMETHEUS:?set it to the address of Prometheus}"
[ -n "${QUERY:-}" ] || QUERY='ALERTS{alertstate="firing",severity="critical"}'

answer=$(curl --silent --show-error --fail --max-time 20 --retry 3 --data-urlencode "query=$QUERY" "${PROMETHEUS%/}/api/v1/query")
wrong=$(printf '%s' "${answer:-null}" | jq -r '
  if .status != "success" or .data.resultType != "vector" then error("Prometheus did not answer with a list of series")
  else .data.result[].metric | "firing: " + (to_entries | map("\(.key)=\(.value)") | join(" ")) end')

if [ -n "$wrong" ]; then
  printf '%s\n' "$wrong"
  exit 1
fi
echo "nothing is firing after $UPKEEL_NODE"
