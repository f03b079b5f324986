#!/usr/bin/env bash
# Checks the arm64 build under qemu-user. Needs Linux on amd64, Go and qemu-aarch64-static, and not binfmt_misc.
#   scripts/arm64.sh                   both of these, on every package
#   scripts/arm64.sh replay            records rounds on amd64, and checks each digest on arm64
#   scripts/arm64.sh test ARGUMENT...  is go test for arm64
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

qemu=$(command -v qemu-aarch64-static || command -v qemu-aarch64) || { echo "install qemu-user-static first" >&2; exit 2; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

run_tests() { GOARCH=arm64 STREAMER_TEST_EMULATOR=$qemu go test -exec "$qemu" -timeout 1h "$@"; }

# Takes a name, and the settings on standard input. Each pipeline makes five rounds.
replay() {
  local config=$work/$1.yaml recording=$work/$1.recording
  { echo "name: $1"; echo "release: [{csv: {path: $1.csv}, only: [stats/*]}]"; cat; } >"$config"
  "$work/amd64" run "$config" --until-end --log-level error --json >"$work/summary"
  # A rejected update or a skipped round would leave nothing to compute.
  if ! grep -q '"rejected": *{}' "$work/summary" || grep -q stats/skipped "$work/$1.csv"; then
    cat "$work/summary" "$work/$1.csv" >&2
    return 1
  fi
  "$work/amd64" record "$config" "$recording" >/dev/null
  "$qemu" "$work/arm64" replay "$config" --file "$recording" --log-level error --json >"$work/outcome" 2>&1 || true
  if ! grep -q '"outcome": *"matches"' "$work/outcome" || ! grep -q '"rounds": *5\b' "$work/outcome"; then
    cat "$work/outcome" >&2
    return 1
  fi
  echo "ok  	replay $1: 5 digests match"
}

replay_training() {
  local name=$1
  shift
  printf '%s\n' 'source: {files: {paths: [updates.arrow]}}' 'model: {init: init.safetensors, updates: deltas}' "$@" | replay "$name"
}

replay_analytics() {
  local name=$1
  shift
  printf '%s\n' 'source: {files: {paths: [rows.csv]}}' 'rounds: {mode: window, window: 1h}' "$@" | replay "$name"
}

run_replays() {
  GOARCH=amd64 go build -o "$work/amd64" ./cmd/streamer
  GOARCH=arm64 go build -o "$work/arm64" ./cmd/streamer
  go run ./interop/fixtures/writeupdates "$work"
  awk 'BEGIN {
    print "client_id,time,region,load"
    for (i = 0; i < 3000; i++) printf "device-%d,%d,r%d,%.9f\n", i % 300, 1700002800 + 6 * i, i % 3, 100 * sin(i)
  }' >"$work/rows.csv"
  head -c 32 /dev/urandom >"$work/secret"
  local all='rounds: {goal: 21}' private='privacy: {noise_multiplier: 1.1, epsilon: 100, delta: 1e-6, secret_file: secret}'

  replay_training mean "$all"
  replay_training clipped-adam "$all" 'aggregate: {clip: {adaptive: true}, zero: {adaptive: true}}' \
    'optimizer: {name: adam, learning_rate: 0.1, schedule: {name: cosine, rounds: 7}}'
  replay_training clipped-fedyogi "$all" 'aggregate: {clip: {norm: 10}}' \
    'optimizer: {name: fedyogi, schedule: {name: exponential, factor: 0.9}}'
  replay_training stale-momentum 'rounds: {mode: async, goal: 19, max_staleness: 3}' \
    'optimizer: {name: sgd, learning_rate: 0.7, momentum: 0.9, nesterov: true}'
  replay_training median "$all" 'aggregate: {method: median}'
  replay_training trimmed-mean "$all" 'aggregate: {method: trimmed_mean}' 'optimizer: {name: rmsprop, learning_rate: 0.01}'
  replay_training krum "$all" 'aggregate: {method: krum, byzantine: 3, keep: 5}'
  replay_training private "$all" 'aggregate: {clip: {adaptive: true, norm: 10}}' "$private"
  replay_analytics analytics \
    'queries: [{name: q, group_by: [region], select: [count, mean(load), variance(load), p99(load), distinct(load)]}]'
  replay_analytics private-analytics "$private" \
    'queries: [{name: q, group_by: [region], select: [count, mean(load)], clamp: [{column: load, min: -50, max: 80}]}]'
}

case ${1:-all} in
  all) run_replays; run_tests ./... ;;
  replay) run_replays ;;
  test) run_tests "${@:2}" ;;
  *) echo "usage: scripts/arm64.sh [replay | test ARGUMENT...]" >&2; exit 2 ;;
esac
