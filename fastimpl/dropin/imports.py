"""Hooks in Python's import system: other names for modules, and code to run after an import."""

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

type Hook = Callable[[ModuleType], None]


class StandIn(ModuleType):
    """A package under another name. Tools such as MLflow choose what to do by a module's name."""

    def __init__(self, name: str, package: ModuleType) -> None:
        super().__init__(name)
        # Patching libraries read a module's dictionary, so forwarding alone would not do.
        vars(self).update(vars(package), __name__=name, __package__=name, __path__=[])
        vars(self).update(__spec__=ModuleSpec(name, None, is_package=True), __wrapped__=package)

    def __setattr__(self, name: str, value: Any) -> None:
        """Set an attribute of both, so that a patch holds whichever name a program imports."""
        super().__setattr__(name, value)
        if not name.startswith("__"):
            setattr(self.__wrapped__, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by name, as a function that is sent to a worker takes its modules with it."""
        return importlib.import_module, (self.__name__,)


class AliasFinder:
    """Makes each `alias.x` the very same module as `package.x`, so that no class exists twice."""

    def __init__(self, alias: str, package: str) -> None:
        self._alias, self._package = alias, package

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] == self._alias and find_spec(self._real_name(name)):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make a blank module, which `exec_module` replaces."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self._real_name(module.__name__))

    def _real_name(self, name: str) -> str:
        return self._package + name.removeprefix(self._alias)


class AfterImport:
    """Runs a function on a module once that module is imported, without causing the import."""

    def __init__(self) -> None:
        self._waiting: dict[str, Hook] = {}

    def add(self, name: str, hook: Hook) -> None:
        """Call `hook(module)` now if the module is imported, and otherwise when it is."""
        if sys.modules.get(name) is None:
            self._waiting[name] = hook
        else:
            hook(importlib.import_module(name))  # This waits if another thread is importing it.

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _ReportingLoader(spec.loader, self._imported)  # type: ignore[assignment]
        return spec

    def _imported(self, module: ModuleType) -> None:
        if hook := self._waiting.pop(module.__name__, None):
            hook(module)


class _ReportingLoader:
    """Loads a module with another loader, and then reports it."""

    def __init__(self, loader: Any, report: Hook) -> None:
        self._loader, self._report = loader, report

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        self._report(module)
