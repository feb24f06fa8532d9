"""Finding the class that a study names, in this package or in the user's own file."""

import contextlib
import functools
import sys
import traceback
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from equalbits.files import Refusal
from equalbits.paths import PACKAGE
from equalbits.units import code_closure, code_digest

Base = TypeVar("Base")
_own_files: set[str] = set()


@contextlib.contextmanager
def blamed(subject: str) -> Iterator[None]:
    """Turn a failure into a refusal that names its subject, and the line of the user's file where there is one."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        lines = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in _own_files]
        where = f" ({Path(lines[-1].filename).name}, line {lines[-1].lineno})" if lines else ""
        kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
        raise Refusal(f"{subject}: {kind}{str(error).rstrip('.')}{where}.") from error


@functools.cache
def _module(path: Path, version: str) -> types.ModuleType:
    """Run a user's file afresh, with the files beside it that it imports, so that what runs is what was hashed."""
    _own_files.update(str(file) for file in code_closure(path) if not file.is_relative_to(PACKAGE))
    for name, loaded in list(sys.modules.items()):
        if type(loaded) is types.ModuleType and vars(loaded).get("__file__") in _own_files and name != "__main__":
            del sys.modules[name]
    module = types.ModuleType(f"own_{version[:8]}")
    sys.modules[module.__name__], module.__file__ = module, str(path)
    sys.path.append(str(path.parent))
    sys.dont_write_bytecode = True  # the bytecode cache can miss an edit made within a second
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    return module


def resolve(reference: str, base: type[Base], built_in: Mapping[str, type[Base]]) -> tuple[type[Base], Path]:
    """The class for a built-in name or for `file.py:Class`, and the file that defines it."""
    file, _, name = reference.rpartition(":")
    if not file:
        if name not in built_in:
            raise ValueError(
                f"there is no {base.__name__.lower()} {name!r}; use {', '.join(built_in)} or file.py:Class"
            )
        return built_in[name], Path(str(sys.modules[built_in[name].__module__].__file__))
    found = getattr(_module(Path(file).resolve(), code_digest(Path(file))), name, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"{Path(file).name} has no subclass of {base.__name__} called {name}")
    return found, Path(file)
