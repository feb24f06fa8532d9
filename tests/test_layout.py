"""The packages import one way, and no name has two meanings."""

import ast
import collections

from equalbits import paths

PACKAGES = [
    "study",
    "datasets",
    "train",
    "models",
    "codecs",
    "attackers",
    "analysis",
    "report",
    "runs",
    "deploy",
    "cli",
]
TREES = {path.relative_to(paths.PACKAGE): ast.parse(path.read_text()) for path in paths.PACKAGE.rglob("*.py")}


def level(name):
    """The modules at the top, such as `files`, come before every package."""
    return PACKAGES.index(name) if name in PACKAGES else -1


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            start = [node.module] if isinstance(node, ast.ImportFrom) else []
            names = (".".join([*start, alias.name]).split(".") for alias in node.names)
            yield from (name[1] for name in names if name[0] == "equalbits")


def test_a_package_imports_only_from_those_before_it():
    assert {path.parts[0] for path in TREES if path.parent.name} == set(PACKAGES) - {"cli"}
    edges = {(path.with_suffix("").parts[0], name) for path, tree in TREES.items() for name in imported(tree)}
    assert ("codecs", "models") in edges and not [edge for edge in edges if level(edge[1]) > level(edge[0])]


def test_no_class_is_defined_twice():
    names = (node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in collections.Counter(names).items() if count > 1] == []
