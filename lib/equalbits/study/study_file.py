"""Reading a study's YAML as people type it, and refusing it in one line when it is wrong."""

import difflib
import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from equalbits.files import Refusal
from equalbits.paths import BUNDLE
from equalbits.study import settings as schema
from equalbits.study.settings import Study

MAX_BYTES, MAX_VALUES = 2**20, 100_000
EXAMPLES = {
    "seeds": "[1, 2, 3]",
    "split": "per-seed",
    "arms": "{TOPK@64: {}, MINE@64: {codec: mine.py:Mine}}",
    "primary": "[TOPK@64, BOT@64]",
    "secondary": "[[LAB, TOPK@64]]",
}
HEADS = ("dense", "separable", "full")
TRAININGS = {"distilled": "distil: 0.7", "adversarial": "adversary: 2", "decorrelated": "decorrelate: 2"}
CONTENTS = {"secrets": "names", "arms": "names", "attackers": "names", "options": "options", "candidates": "options"}


def find(name: str) -> Path:
    """A study's file, from its path or the name of a bundled one."""
    bundled = {path.stem: path for path in sorted((BUNDLE / "params").glob("*.yml"))}
    if Path(name).is_file():
        return Path(name)
    if name not in bundled:
        raise Refusal(f"{name}: no such study. Give a YAML file or one of {', '.join(bundled)}.")
    return bundled[name]


def load(path: Path) -> Study:
    if path.stat().st_size > MAX_BYTES:
        raise Refusal(f"{path}: a study file is at most 1 MiB. Is this the right file?")
    try:
        root = yaml.compose(path.read_bytes())
        if not isinstance(root, yaml.MappingNode):
            raise Refusal(f"{path}: a study is a set of `key: value` lines, with at least `seeds` and `arms`.")
        settings = {"name": path.stem} | _Reader(path).value(root)
        return _as_named(Study.model_validate(settings, context={"folder": path.parent}), path)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cure = "Use plain spaces, not tabs or no-break ones, and quote odd names"
        raise Refusal(f"{path}, line {line}: {error.problem}. {cure}.") from None
    except yaml.YAMLError:
        raise Refusal(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise Refusal(f"{path}: nested too deeply. Does an alias contain itself?") from None
    except ValidationError as error:
        # A misspelt key also leaves a required one missing; the misspelling is the cause.
        cause = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise Refusal(f"{path}: {_explain(cause)}.") from None


def _as_named(study: Study, path: Path) -> Study:
    """An arm is what its name says. A head's name gives it that head, and a training's name must be true."""
    for name, arm in ((name, arm) for name, arm in study.arms.items() if ":" not in arm.codec):
        for word in name.lower().split("-")[1:]:
            if word in HEADS and any((arm.options | each).get("head", word) != word for each in arm.candidates):
                raise Refusal(f"{path}: arms.{name}: the name says a {word} head, and its options another; change one.")
            if word in HEADS and not any("head" in each for each in arm.candidates):
                arm.options["head"] = word
            if word in TRAININGS and not getattr(arm.training, TRAININGS[word].partition(":")[0]):
                raise Refusal(f"{path}: arms.{name}: it is not {word}; add `training: {{{TRAININGS[word]}}}`.")
    return study


class _Reader:
    """YAML nodes to values. Scalars stay text for pydantic to type, so `1e-3` is a rate and `no` is still a name."""

    def __init__(self, path: Path) -> None:
        self.path, self.seen = path, 0

    def value(self, node: yaml.Node, holds: str = "settings") -> Any:
        """A node holds `settings`, `names` of arms or attackers, or their own `options`, which have no schema."""
        self.seen += 1
        if self.seen > MAX_VALUES:
            raise Refusal(f"{self.path}: more than {MAX_VALUES:,} values once its aliases are expanded. Use fewer.")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, holds) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, holds)
        if holds == "options" and getattr(node, "style", None) is None:
            if re.fullmatch(r"[-+]?\d+", node.value):
                return int(node.value)
            if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", node.value):
                return float(node.value)
            if node.tag.endswith((":bool", ":null")):
                return yaml.safe_load(node.value)
        return {} if node.tag.endswith(":null") else node.value

    def mapping(self, node: yaml.MappingNode, holds: str) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in node.value:
            name = str(key.value)
            if name in values:
                raise Refusal(f"{self.path}, line {key.start_mark.line + 1}: {name} is there twice; remove one.")
            inner = {"names": "settings", "options": "options"}.get(holds) or CONTENTS.get(name, "settings")
            values[name] = self.value(value, inner)
        if holds == "settings":  # a key with nothing after it keeps its default
            values = {name: value for name, value in values.items() if value != {}}
        return values.pop("<<") | values if isinstance(values.get("<<"), dict) else values


def _explain(error: Any) -> str:
    place = [str(part) for part in error["loc"] if part not in ("[key]", "constrained-int")]
    if error["type"] == "extra_forbidden":
        owners: dict[str, type[schema.Settings]] = {"arms": schema.ArmSettings, "attackers": schema.AttackerSettings}
        owners |= {"network": schema.NetworkSettings, "training": schema.TrainingSettings, "pool": schema.PoolSettings}
        owner = owners[place[0 if len(place) == 3 else -2]] if place[1:] else Study
        key, known = place[-1].lower(), list(owner.model_fields)
        inside = [name for name in ("network", "training") if name in known and key in owners[name].model_fields]
        if inside:
            problem = f"unknown key; put it under {' or '.join(inside)}"
        elif close := difflib.get_close_matches(key, known, 1):
            problem = f"unknown key; did you mean {close[0]}"
        else:
            problem = f"unknown key; {'put it under options, or ' * ('options' in known)}use one of {', '.join(known)}"
    elif error["type"] == "missing":
        problem = "missing; add it"
    elif error["type"] == "value_error":
        problem = str(error["ctx"]["error"])
    else:
        given = f", not {error['input'][:40]!r}" if isinstance(error["input"], str) else ""
        problem = error["msg"][0].lower() + error["msg"][1:] + given
        problem += (
            f"; write it as in `{place[0]}: {EXAMPLES[place[0]]}`" if place[0] in EXAMPLES and len(place) < 3 else ""
        )
    return f"{'.'.join(place)}: {problem}" if place else problem
