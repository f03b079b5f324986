#!/usr/bin/env bash
# Builds the static archives and the Python wheel: scripts/package.sh [FOLDER [OS/ARCH...]]
# VERSION names the archives, and defaults to what git describes. PYTHON needs pip.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
mkdir -p "${1:-$root/dist}"
out=$(cd "${1:-$root/dist}" && pwd)
platforms=("${@:2}")
[[ ${#platforms[@]} -gt 0 ]] || platforms=(linux/amd64 linux/arm64 darwin/amd64 darwin/arm64)
version=${VERSION:-$(git -C "$root" describe --tags --always --dirty)}
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

for platform in "${platforms[@]}"; do
  name=streamer-$version-${platform/\//-}
  mkdir "$stage/$name"
  CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} \
    go build -C "$root" -trimpath -ldflags "-s -w -X main.packagedAs=$version" -o "$stage/$name/streamer" ./cmd/streamer
  cp -R "$root/LICENSE" "$root/README.md" "$root/docs" "$stage/$name/"
  # The binary embeds the demo's data, whose licence asks for this credit.
  cp "$root/cmd/streamer/internal/demo/data/README.md" "$stage/$name/DEMO-DATA.md"
  tar -C "$stage" -czf "$out/$name.tar.gz" "$name"
done

# The build leaves files beside its source, so it works on a copy.
cp -R "$root/clients/python" "$stage/python"
cp "$root/LICENSE" "$stage/python/"
"${PYTHON:-python3}" -m pip wheel -q --disable-pip-version-check --no-deps -w "$out" "$stage/python"

cd "$out"
checksum=(sha256sum)
command -v sha256sum >/dev/null || checksum=(shasum -a 256)
"${checksum[@]}" ./*.tar.gz ./*.whl | tee SHA256SUMS
