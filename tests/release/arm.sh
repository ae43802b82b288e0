#!/usr/bin/env bash
# Cross-compile for aarch64 and run laws under emulation: by default, the fingerprints.
# On Debian 12, with gcc-aarch64-linux-gnu, qemu-user, mmdebstrap, cmake and Python 3.11 with Cython.
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
root=$PWD/arm-root site=$PWD/arm-site

[ -d "$root" ] || mmdebstrap --quiet --variant=extract --arch=arm64 \
  --include=python3.11,libpython3.11-dev,libgomp1,libstdc++6 bookworm "$root"

cmake -S "$source" -B arm-build -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_C_FLAGS="-idirafter $root/usr/include" \
  -DPython_EXECUTABLE="$(command -v python)" -DPython_INCLUDE_DIR="$root/usr/include/python3.11"
cmake --build arm-build --parallel "$(nproc)"

python -m pip install --quiet --upgrade --target "$site" --only-binary :all: --python-version 3.11 \
  --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
  hypothesis jinja2 narwhals orjson pandas platformdirs rich scikit-learn tqdm
cp -r "$source"/{fastimpl,refimpl,generators,properties} "$site"
cmake --install arm-build --prefix "$site"

PYTHONPATH=$site qemu-aarch64 -L "$root" "$root/usr/bin/python3.11" - "${@:-fingerprints}" <<'END'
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
