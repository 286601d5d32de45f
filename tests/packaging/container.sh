#!/usr/bin/env bash
# Build the image and run both levels in it: as a stranger's uid, on a read-only root, with no
# home and no network. Uses Docker where a daemon answers, and else buildah and Apptainer, as root.
set -euo pipefail
cd "$(dirname "$0")/../.."
project=$PWD
uid=65534
work=${CONTAINER_TEST_DIR:-${TMPDIR:-/tmp}/connharm-container-test}
mkdir -p "$work" && chmod 755 "$work"
run=$(mktemp -d -p "$work") && chmod 755 "$run"
mkdir -m 777 "$run/out" "$run/home" "$run/tmp"

# A torch wheel from pip's local folders saves the download.
for folder in ${PIP_FIND_LINKS:-}; do
  cp -n "$folder"/torch-*+cpu-cp314-*.whl wheels/ 2>/dev/null || true
done

build_with_buildah() {
  if ! command -v buildah >/dev/null || ! command -v debootstrap >/dev/null; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends buildah crun debootstrap uidmap squashfs-tools
  fi
  export PATH="$PATH:$work/apptainer/bin"
  command -v apptainer >/dev/null || micromamba create -qy -p "$work/apptainer" -c conda-forge apptainer
  printf '[storage]\ndriver = "vfs"\ngraphroot = "%s/storage"\nrunroot = "%s/run"\n' \
    "$work" "$work" >"$work/storage.conf"
  export CONTAINERS_STORAGE_CONF=$work/storage.conf

  # The base is made from Debian's packages and conda-forge's Python, so that no image registry
  # is needed.
  if ! buildah inspect localhost/base >/dev/null 2>&1; then
    debootstrap --variant=minbase --include=ca-certificates bookworm "$run/rootfs" >/dev/null
    micromamba create -qy -p "$run/rootfs/opt/python" --relocate-prefix /opt/python \
      -c conda-forge "python=$(cat .python-version)"
    base=$(buildah from scratch)
    buildah add -q "$base" "$run/rootfs" /
    buildah config --env PATH=/opt/python/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
    buildah commit -q --rm "$base" localhost/base
  fi
  certificate=()
  [ -z "${PIP_CERT:-}" ] || certificate=(--build-arg PIP_CERT=/run/ca.crt -v "$PIP_CERT:/run/ca.crt:ro")
  buildah bud --isolation chroot --pull-never --build-arg BASE_IMAGE=localhost/base \
    "${certificate[@]}" -t localhost/connharm .
  buildah push -q localhost/connharm "docker-archive:$run/image.tar"
  buildah rmi localhost/connharm >/dev/null
  rm -rf "$work/image"
  apptainer -q build --sandbox "$work/image" "docker-archive:$run/image.tar"
}

if docker info >/dev/null 2>&1; then
  docker build -t connharm .
  contained() {
    docker run --rm --read-only -v "$run/tmp:/tmp" --network none --user $uid:$uid \
      -v "$run/study:/data:ro" -v "$run/out:/out" connharm "$@"
  }
else
  build_with_buildah
  contained() {
    (cd / && unshare --net setpriv --reuid $uid --regid $uid --clear-groups \
      env -i HOME="$run/home" PATH="$PATH" apptainer -q run --cleanenv --no-home \
      -B "$run/tmp:/tmp" -B "$run/study:/data:ro" -B "$run/out:/out" "$work/image" "$@")
  }
fi

"$project/.venv/bin/connharm-demo" "$run" --people 100 --nodes 70 --sites 3 --seed 1 --data-only
chmod -R a+rX "$run/study"
contained --version
contained /data /out participant --measure count
contained /data /out group --method hurdle gamma-glm vae --vae-bootstraps 0 2>&1 | tee "$run/log"
contained /data /out/applied participant --participant-label 001 \
  --model /out/group/atlas-Demo_meas-count_desc-hurdle_model.npz

test -s "$run/out/group_atlas-Demo_meas-count.html"
test "$(stat -c %u "$run/out/dataset_description.json")" = $uid
if grep -i warning "$run/log" || find "$run/tmp" -name '*.kernel' | grep .; then
  echo "The container warned, or compiled code that the image should hold." >&2
  exit 1
fi
"$project/.venv/bin/connharm" "$run/study" "$run/native" group --measure count \
  --method hurdle gamma-glm --evaluation none
"$project/.venv/bin/python" - "$run" <<'PYTHON'
import sys
from pathlib import Path

import numpy as np

run = Path(sys.argv[1])
matrices = list(run.glob("native/sub-*/*/dwi/*_relmat.tsv"))
assert matrices
for native in matrices:
    pair = native, run / "out" / native.relative_to(run / "native")
    ours, theirs = (np.loadtxt(path, skiprows=1, usecols=range(1, 71)) for path in pair)
    np.testing.assert_allclose(theirs, ours, rtol=1e-6)
print(f"The container's {len(matrices)} matrices match a native run.")
PYTHON
rm -rf "$run" 2>/dev/null || echo "The container's files are left in $run"
