#!/bin/sh
# Install the programs that `make test-cluster` needs, as root on Debian. Does nothing where they are present.
set -eu

missing=""
for package in iproute2 postgresql slurm-client slurmctld slurmd util-linux wget; do
    dpkg-query --show --showformat '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
if [ -n "$missing" ]; then
    apt-get update --quiet
    # shellcheck disable=SC2086  # a list of words
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends $missing
fi

tools=${XDG_CACHE_HOME:-$HOME/.cache}/searchlab/test-tools
seaweedfs=seaweedfs=4.09 # conda-forge's later build has the fault that infra/compose.yaml describes.
if [ ! -e "$tools/$seaweedfs" ]; then
    rm -rf "$tools"
    CONDA_PKGS_DIRS=$tools.downloads CONDA_REGISTER_ENVS=false micromamba create --quiet --yes --prefix "$tools" \
        --override-channels --channel conda-forge docker-compose "$seaweedfs" shellcheck
    rm -rf "$tools.downloads"
    touch "$tools/$seaweedfs"
fi
