#!/bin/sh
# Runs as root while the image is built. The feature's options arrive as SOURCE and REF.
set -eu

main() {
  [ -n "${SOURCE:-}" ] || fail "set the option 'source' to outgate's git URL, or to a folder with its source"
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT

  install_tools
  if [ -d "$SOURCE" ]; then
    checkout=$(realpath -- "$SOURCE")
  else
    checkout=$scratch/source
    fetch_source
  fi
  [ -f "$checkout/packaging/build" ] || fail "$SOURCE does not hold outgate's source"
  build

  install -D --mode 755 "$scratch/bin/outgate" /usr/local/bin/outgate
  # A container cannot change its host's AppArmor, and `--isolation best` does not need it to.
  /usr/local/bin/outgate setup || echo "outgate: setup failed; in the container, 'outgate doctor' says what works" >&2
}

fail() {
  echo "outgate: $1" >&2
  exit 1
}

install_tools() {
  if command -v cc >/dev/null && command -v git >/dev/null && command -v curl >/dev/null; then
    return
  fi
  command -v apt-get >/dev/null || fail "the image needs cc, git and curl, or apt-get to install them"
  apt-get update
  DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates curl gcc git libc6-dev
  rm -rf /var/lib/apt/lists/*
}

# Unlike `git clone`, this also takes a commit.
fetch_source() {
  git init --quiet "$checkout"
  git -C "$checkout" fetch --quiet --depth 1 -- "$SOURCE" "${REF:-HEAD}"
  git -C "$checkout" checkout --quiet FETCH_HEAD
}

# Downloads in the image's own cargo folder would enlarge the image, and belong to root. Only its settings are used.
build() {
  mkdir "$scratch/cargo"
  settings=${CARGO_HOME:-$HOME/.cargo}/config.toml
  if [ -e "$settings" ]; then
    cp "$settings" "$scratch/cargo"
  fi
  CARGO_HOME=$scratch/cargo sh "$checkout/packaging/build" "$scratch"
}

main
