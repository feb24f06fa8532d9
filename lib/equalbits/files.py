"""Files that are either whole or absent, their hashes, and the one error that users are meant to read."""

import ast
import functools
import hashlib
import json
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Refusal(Exception):
    """Something the user can put right. The message names the cause and the cure, and needs no traceback."""

    def _render_traceback_(self) -> list[str]:
        # IPython's hook: a notebook shows the message alone.
        return [str(self)]


def write(path: Path, content: bytes | str | Callable[[Path], Any]) -> None:
    """Write beside the target and rename, so that no reader ever sees half a file. A function writes it itself."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if callable(content):
            content(partial)
        else:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*values: Any) -> str:
    """SHA-256 of JSON-like values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def _outline(node: Any) -> Any:
    """A syntax tree as plain values. `ast.dump` and `ast.unparse` spell one tree differently in each Python."""
    if isinstance(node, list):
        return [_outline(item) for item in node]
    if isinstance(node, ast.AST):
        # A field that a later Python adds is empty in older code.
        used = {key: _outline(part) for key, part in ast.iter_fields(node) if part or key == "value"}
        return type(node).__name__, used
    return ascii(node)


@functools.cache
def code_digest(source: str | bytes) -> str:
    """A digest of code without its comments and docstrings, which does not depend on the version of Python."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            node.body = node.body[1:] or [ast.Pass()]
        elif isinstance(node, ast.JoinedStr):  # early releases of 3.12 pad a format with empty strings
            node.values = [part for part in node.values if not isinstance(part, ast.Constant) or part.value]
    return digest(_outline(tree))
