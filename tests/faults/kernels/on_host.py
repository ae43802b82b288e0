"""Mutants of the Cython kernels, each built as an extension module of its own."""

import importlib.util
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from cases import NotBuilt
from rules import Mutant

from fastimpl.runtime import processor

ROOT = Path(__file__).parents[3]
_CYTHON = "boundscheck=False,wraparound=False,cdivision=True,initializedcheck=False"


class OnHost:
    """Knows which modules a case calls and a mutant changes."""

    device = "cpu"

    def __init__(self) -> None:
        self.used: set[str] = set()
        self.mutated: dict[str, object] = {}
        real = processor._import_kernels

        def import_kernels(package: str, isa: str, module: str) -> object:
            self.used.add(name := f"{package}.kernels.{module}")
            return self.mutated.get(name) or real(package, isa, module)

        processor._import_kernels = import_kernels

    def files(self) -> list[Path]:
        return sorted(ROOT.glob("fastimpl/backends/cpu/*/kernels/*.p[yx][xi]"))

    def reach(self, mutant: Mutant) -> set[str]:
        """Return the modules that are made of the mutant's file."""
        included = f'include "{mutant.path.name}"'
        return {
            ".".join(path.relative_to(ROOT).with_suffix("").parts)
            for path in mutant.path.parent.glob("*.pyx")
            if path == mutant.path or included in path.read_text("utf-8")
        }

    def install(self, mutant: Mutant, reach: set[str]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            unwanted = shutil.ignore_patterns("*.so", "__pycache__")
            shutil.copytree(ROOT / "fastimpl", Path(folder, "fastimpl"), ignore=unwanted)
            Path(folder, mutant.path.relative_to(ROOT)).write_text(mutant.source, "utf-8")
            for name in reach:
                spec = importlib.util.spec_from_file_location(name, _build(name, folder))
                self.mutated[name] = module = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(module)


def _build(name: str, folder: str) -> Path:
    """Compile a module as CMakeLists.txt does, but for this processor and with less optimising."""
    stem = name.replace(".", "/")
    headers = {path.parent for path in Path(folder).glob("fastimpl/**/*.h")}
    cython = [sys.executable, "-m", "cython", "-3", "--shared=fastimpl._cyutility", "-X", _CYTHON]
    compiler = ["cc", "-shared", "-fPIC", "-fopenmp", "-Og", "-march=native", "-ffp-contract=off"]
    compiler += [f"-I{path}" for path in (sysconfig.get_path("include"), *headers)]
    for command in [*cython, "-I.", f"{stem}.pyx"], [*compiler, f"{stem}.c", "-o", f"{stem}.so"]:
        if subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL).returncode:
            raise NotBuilt
    return Path(folder, f"{stem}.so")
