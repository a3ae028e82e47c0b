#!/bin/sh
# Install the system's own build of Redis, unless Redis or Valkey is on PATH.
# Usage: install-redis.sh VENV    (only conda-forge's build goes into VENV)
set -eu
venv=$1

has() { command -v "$1" >/dev/null 2>&1; }
as_root() { if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi; }

if has redis-server || has valkey-server; then
    exit 0
fi

echo "Installing Redis, which the local stack needs."
if has apt-get && { [ "$(id -u)" -eq 0 ] || has sudo; }; then
    # One unreachable source fails the update, but need not stop the install.
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq redis-server && exit 0
fi
if has brew; then
    brew install redis && exit 0
fi
for conda in micromamba mamba conda; do
    if has "$conda"; then
        "$conda" create -y -q -p "$venv/redis" --override-channels -c conda-forge redis-server
        ln -sf ../redis/bin/redis-server "$venv/bin/redis-server"
        exit 0
    fi
done

echo "Could not install Redis with apt, Homebrew or conda." >&2
echo "Put redis-server or valkey-server on PATH, then run make again." >&2
exit 1
