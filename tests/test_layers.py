"""The import rules that import-linter cannot check, as it reads no Cython."""

import re
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
IMPORT = re.compile(
    r"^ *from ((?:fastimpl|properties)[\w.]*) c?import (\([^)]*\)|.*)", re.MULTILINE
)


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def import_graph():
    """Each module's imports, lazy ones included."""
    paths = [
        path
        for package in ("fastimpl", "properties")
        for path in (ROOT / package).rglob("*")
        if path.suffix in (".py", ".pyx", ".pxd", ".pxi")
    ]
    graph = {module_name(path): set() for path in paths}
    for path in paths:
        for source, names in IMPORT.findall(path.read_text(encoding="utf-8")):
            named = (f"{source}.{name}" for name in re.findall(r"\w+", names.partition("#")[0]))
            graph[module_name(path)] |= {name if name in graph else source for name in named}
    return {module: imported - {module} for module, imported in graph.items()}


def layers():
    """The names on each line of the library's layers, from the top."""
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    (lines,) = (c["layers"] for c in contracts["contracts"] if c.get("containers") == ["fastimpl"])
    return [line.split(" : ") for line in lines]


def test_no_module_is_in_an_import_cycle():
    graph = import_graph()
    assert "fastimpl.runtime.threads" in graph["fastimpl.data.scan"]
    TopologicalSorter(graph).prepare()


def test_no_module_imports_from_a_higher_layer():
    depths = {name: at for at, line in enumerate(layers()) for name in line}
    upward = [
        (module, other)
        for module, imported in import_graph().items()
        for other in imported
        if module.startswith("fastimpl.")
        and depths.get(other.partition(".")[2].split(".")[0], -1) < depths[module.split(".")[1]]
    ]
    assert upward == []


def test_few_modules_lie_outside_the_subpackages():
    assert len(list((ROOT / "fastimpl").glob("*.py*"))) <= 12


def test_the_manual_draws_the_declared_layers():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    picture = page.partition("```text\n")[2].partition("```")[0].splitlines()
    drawn = [re.split(r" {3,}", line)[0].split() for line in picture]
    folders = {path.name for path in (ROOT / "fastimpl").iterdir() if path.is_dir()}
    assert drawn == [[name + "/" * (name in folders) for name in line] for line in layers()]
