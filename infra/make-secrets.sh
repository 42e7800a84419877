#!/bin/sh
# Write random secrets to the file $1, or else to the .env that compose.yaml reads. Secrets that exist are kept.
set -eu
file=${1:-$(dirname "$0")/.env}
umask 077
touch "$file"
for name in RAY_AUTH_TOKEN POSTGRES_PASSWORD AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY; do
    grep -q "^$name=" "$file" || echo "$name=$(od -An -N20 -tx1 /dev/urandom | tr -d ' \n')" >>"$file"
done
