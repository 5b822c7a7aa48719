#!/bin/sh
# Installs the apt packages named as arguments. The container is then committed as an image, so the
# proxy settings and certificates come on stdin and leave nothing behind: NAME=VALUE lines, an empty
# line, then PEM up to the line END.
set -eu
while IFS= read -r setting && [ -n "$setting" ]; do
    export "${setting?}"
done
certificates=$(mktemp)
while IFS= read -r line && [ "$line" != END ]; do
    printf '%s\n' "$line"
done >"$certificates"
chmod a+r "$certificates"

if ! command -v apt-get >/dev/null; then
    echo "the image has no apt-get; install $* with a Dockerfile" >&2
    exit 1
fi
export DEBIAN_FRONTEND=noninteractive
apt() {
    if [ -s "$certificates" ]; then
        set -- -o "Acquire::https::CaInfo=$certificates" "$@"
    fi
    apt-get -qq -o Acquire::Retries=3 "$@" </dev/null >&2
}
# An unreachable third-party source is no obstacle unless a package comes from it.
apt update || true
apt install -y --no-install-recommends --allow-downgrades -- "$@"
rm -rf "$certificates" /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
echo installed
