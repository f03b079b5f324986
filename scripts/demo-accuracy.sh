#!/usr/bin/env bash
# Compares the demo's held-out accuracy with and without --secure: scripts/demo-accuracy.sh BINARY [RUNS]
# One run differs from the next by about a point, so it compares means. It fails if they are over a point apart.
set -euo pipefail
streamer=${1:?give the path of the streamer binary}
runs=${2:-5}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for ((run = 1; run <= runs; run++)); do
  for secure in false true; do
    if ! report=$("$streamer" demo --secure=$secure --dir "$work/$secure-$run" 2>"$work/log"); then
      cat "$work/log" >&2
      exit 1
    fi
    sed -n "s/^Held-out accuracy: \([0-9.]*\)%.*/$secure \1/p" <<<"$report" >>"$work/results"
  done
done
awk -v runs="$runs" '
  { mean[$1] += $2 / runs; each[$1] = each[$1] " " $2 }
  END {
    printf "plain  %.2f%% from%s\nsecure %.2f%% from%s\n", mean["false"], each["false"], mean["true"], each["true"]
    exit NR != 2 * runs || (mean["true"] - mean["false"]) ^ 2 > 1
  }' "$work/results"
