"""Finding the class that a study names, in this package or in the user's own file, and all the code behind it."""

import ast
import contextlib
import importlib.util
import inspect
import site
import sys
import sysconfig
import traceback
import types
import typing
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from equalbits.files import Refusal, code_digest, digest
from equalbits.paths import PACKAGE

INSTALLED = [Path(folder).resolve() for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), str(PACKAGE))]
INSTALLED.append(Path(site.getusersitepackages()).resolve())


def _own_file(module: Any) -> Path | None:
    """A module's source, unless it is installed or part of this package."""
    file = vars(module).get("__file__") if type(module) is types.ModuleType else None
    path = Path(file).resolve() if file and file.endswith(".py") else None
    return path if path and path.is_file() and not any(map(path.is_relative_to, INSTALLED)) else None


def _imports(path: Path, folder: Path) -> Iterator[Path]:
    """The source files that a file's import statements name, wherever in it they stand."""
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, start = getattr(node, "level", 0), getattr(node, "module", None)
            for name in (f"{start}.{alias.name}" if start else alias.name for alias in node.names):
                homes = [str(path.parents[level - 1])] if level else [str(folder), *sys.path]
                standard = not level and name.split(".")[0] in sys.stdlib_module_names
                if standard and (rival := folder / f"{name.split('.')[0]}.py").exists() and rival != path:
                    raise ValueError(f"{rival.name} has the name of one of Python's own modules; rename it")
                for part in () if standard else name.split("."):
                    found = PathFinder.find_spec(part, homes)
                    if not found or any(map(Path(found.origin or "").resolve().is_relative_to, INSTALLED)):
                        break
                    if found.origin and found.origin.endswith(".py"):
                        yield Path(found.origin).resolve()
                    homes = (
                        [str(Path(home, part)) for home in homes]
                        if found.submodule_search_locations is not None
                        else []
                    )


class OwnCode:
    """A user's file with all that it imports. Its helper modules are its alone, whatever other files call theirs."""

    def __init__(self, root: Path) -> None:
        self.root, self.files, self.modules = root, dict[Path, bytes](), dict[str, Any]()
        importlib.invalidate_caches()
        self._watch(root)
        beside = (path.relative_to(root.parent).parts[0] for path in self.files if path.is_relative_to(root.parent))
        self.names = {name.removesuffix(".py") for name in beside} - sys.stdlib_module_names - {root.stem}
        self.folders, self.inside = [str(root.parent)], False
        package = f"own_{digest(root, [code_digest(source) for source in self.files.values()])[:12]}"
        self.module = types.ModuleType(f"{package}.own")
        self.module.__file__, self.module.__package__ = str(root), package
        self.modules = {package: types.ModuleType(package), self.module.__name__: self.module}
        self.modules[package].__path__ = [str(root.parent)]
        with self.active(loading=True):
            exec(compile(self.files[root], root, "exec"), self.module.__dict__)

    def _watch(self, path: Path) -> None:
        if path not in self.files:
            self.files[path] = path.read_bytes()
            with contextlib.suppress(OSError):  # bytecode can miss an edit that was made within a second
                Path(importlib.util.cache_from_source(str(path))).unlink()
            for imported in _imports(path, self.root.parent):
                self._watch(imported)

    @property
    def digest(self) -> str:
        home = self.root.parent
        names = (path.relative_to(home).as_posix() if path.is_relative_to(home) else path.name for path in self.files)
        return digest(sorted(zip(names, map(code_digest, self.files.values()), strict=True)))

    @contextlib.contextmanager
    def active(self, loading: bool = False) -> Iterator[None]:
        """Let this code import its helpers. What it loads by a way that no statement shows is watched too."""
        if self.inside:
            yield
            return
        path, bytecode = sys.path[:], sys.dont_write_bytecode
        taken = [name for name in sys.modules if name.partition(".")[0] in self.names or name in self.modules]
        if loading:  # a module that the caller has loaded may be an older version of a watched file
            taken += [name for name, module in sys.modules.items() if name != "__main__" and self._watched(module)]
        hidden = {name: sys.modules.pop(name) for name in set(taken)}
        sys.modules.update(self.modules)
        known, self.inside = set(sys.modules), True
        standard = [entry for entry in path if Path(entry) in (INSTALLED[0], INSTALLED[0] / "lib-dynload")]
        sys.path[:] = start = [*standard, *self.folders, *path]
        sys.dont_write_bytecode = True
        try:
            yield
        finally:
            self.folders += [entry for entry in sys.path if entry not in start]
            new = {name: sys.modules[name] for name in sys.modules.keys() - known}
            own = {name: file for name, module in new.items() if (file := _own_file(module))}
            self.modules |= {name: new[name] for name in new if name in own or name.partition(".")[0] in self.names}
            for name in self.modules:
                sys.modules.pop(name, None)
            sys.modules.update(hidden)
            sys.path[:], sys.dont_write_bytecode, self.inside = path, bytecode, False
        for file in own.values() if loading else ():
            self._watch(file)
        if late := [file.name for file in own.values() if file not in self.files]:
            raise ValueError(f"it loads {late[0]} too late for edits to be noticed; import that at the top of the file")

    def _watched(self, module: Any) -> bool:
        file = vars(module).get("__file__") if type(module) is types.ModuleType else None
        return bool(file) and Path(str(file)) in self.files


_loaded: dict[Path, OwnCode] = {}


def own_code(path: Path) -> OwnCode:
    """A user's file as it is on disk now. It runs afresh after any edit, so that what runs is what was hashed."""
    code = _loaded.get(path := path.resolve())
    if not code or any(not file.is_file() or file.read_bytes() != source for file, source in code.files.items()):
        code = _loaded[path] = OwnCode(path)
    return code


@contextlib.contextmanager
def blamed(subject: str, code: OwnCode | None = None) -> Iterator[None]:
    """Run a codec's or attacker's code. A failure becomes a refusal that names its subject and the user's line."""
    try:
        with code.active() if code else contextlib.nullcontext():
            yield
    except Refusal:
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or any(words in str(error) for words in ("allocate memory", "out of memory")):
            raise Refusal(f"{subject}: there is not enough memory. Use fewer images or shorter messages.") from error
        frames = traceback.extract_tb(error.__traceback__)
        lines = [
            f for f in frames if Path(f.filename).is_file() and not any(map(Path(f.filename).is_relative_to, INSTALLED))
        ]
        where = f" ({Path(lines[-1].filename).name}, line {lines[-1].lineno})" if lines else ""
        kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
        raise Refusal(f"{subject}: {kind}{str(error).rstrip('.')}{where}.") from error


def resolve[Base](
    reference: str, base: type[Base], built_in: Mapping[str, type[Base]]
) -> tuple[type[Base], OwnCode | None]:
    """The class for a built-in name or for `file.py:Class`, and in that case the user's code."""
    file, _, name = reference.rpartition(":")
    if not file:
        if name not in built_in:
            raise ValueError(
                f"there is no {base.__name__.lower()} {name!r}; use {', '.join(built_in)} or file.py:Class"
            )
        return built_in[name], None
    code = own_code(Path(file))
    found = getattr(code.module, name, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"{Path(file).name} has no subclass of {base.__name__} called {name}")
    return found, code


def typed(kind: type, options: dict[str, Any]) -> dict[str, Any]:
    """A built-in class's options as the types that it declares, so that `top: "2"` is 2. Others pass as they are."""
    if not kind.__init__.__module__.startswith("equalbits."):  # type: ignore[misc]
        return options
    hints, known = typing.get_type_hints(kind.__init__), list(inspect.signature(kind).parameters)[1:]  # type: ignore[misc]
    found = {}
    for name, value in options.items():
        if name not in known:
            raise ValueError(f"there is no option `{name}`; it takes {', '.join(known) or 'none'}")
        try:
            found[name] = TypeAdapter(hints[name]).validate_python(value)
        except ValidationError as error:
            raise ValueError(f"option `{name}`: {error.errors()[0]['msg'].lower()}, not {value!r}") from None
    return found
