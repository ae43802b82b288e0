#!/usr/bin/env bash
# Cross-compile for aarch64 and run laws under emulation: by default, the fingerprints.
# On Debian, with gcc-aarch64-linux-gnu, qemu-user, cmake, micromamba and Python with Cython.
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
root=$PWD/arm-root site=$PWD/arm-site version=$(cat "$source/.python-version")

# Debian's stable releases have no build of this Python.
[ -d "$root" ] || micromamba create --quiet --yes --prefix "$root" --platform linux-aarch64 \
  --channel conda-forge "python=$version"

cmake -S "$source" -B arm-build -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc \
  -DPython_EXECUTABLE="$(command -v python)" -DPython_INCLUDE_DIR="$root/include/python$version"
cmake --build arm-build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"

python -m pip install --quiet --upgrade --target "$site" --only-binary :all: \
  --python-version "$version" --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
  hypothesis jinja2 narwhals orjson pandas platformdirs rich scikit-learn tqdm
cp -r "$source"/{fastimpl,refimpl,generators,properties} "$site"
cmake --install arm-build --prefix "$site"

export PYTHONPATH=$site QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
qemu-aarch64 "$root/bin/python$version" - "${@:-fingerprints}" <<'END'
import platform, sys
from properties.check import PROFILES, Check
from properties.laws import all_laws
from properties.targets import load_target

laws = all_laws()
for name in sys.argv[1:]:
    result = Check(laws[name], load_target("fastimpl"), PROFILES["quick"], 0).run()
    print(platform.machine(), name, result.outcome)
    assert result.outcome == "passed", result.explain()
END
