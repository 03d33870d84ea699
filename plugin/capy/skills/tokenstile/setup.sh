#!/bin/sh
# Prints the path of a tokenstile that runs on this machine, downloading it first if need be.
set -eu
skill=$(cd "$(dirname "$0")" && pwd)
url=${TOKENSTILE_ARCHIVE:-$(cat "$skill/archive-url" 2>/dev/null || true)}

use() {
  if "$1" --version >/dev/null 2>&1; then
    printf '%s\n' "$1"
    exit 0
  fi
}

if [ -n "$url" ]; then
  # Not /tmp, which Capy wipes when the machine sleeps.
  cache=$HOME/.capy/work/tokenstile/$(printf %s "$url" | cksum | tr ' ' -)
  use "$cache/tokenstile"
  mkdir -p "$cache"
  stage=$(mktemp -d "$cache/XXXXXX")
  trap 'rm -rf "$stage"' EXIT
  if curl -fsSL --max-time 100 --proto =https,file --url "$url" -o "$stage/archive" &&
    tar -xzf "$stage/archive" -C "$stage" --strip-components 1; then
    mv "$stage/tokenstile" "$cache/tokenstile" || true
  fi
  use "$cache/tokenstile"
fi
use "$skill/tokenstile-linux-x86_64"
use "$(command -v tokenstile)"
echo "No tokenstile runs on this machine. Ask the owner to set TOKENSTILE_ARCHIVE in Capy to the URL of a" \
  "Linux x86-64 release archive, or to run \`tokenstile install --host capy --from URL\` and push." >&2
exit 2
