"""The cache. A unit is one file, valid only for the settings, inputs and code that made it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from equalbits import files, progress
from equalbits.files import Refusal, digest


def _content(arrays: dict[str, np.ndarray]) -> str:
    return digest({name: [a.dtype, a.shape, hashlib.sha256(a.data).hexdigest()] for name, a in arrays.items()})


@dataclass
class Unit:
    """`key` is None while an input is missing. A unit of a record is `sealed`, and stands whatever its key."""

    name: str
    path: Path
    key: str | None
    seed: int
    remedy: str
    sealed: bool = False
    departures: Callable[[], list[str]] = list  # the code that ran, where it is not what the key covers
    _label: dict[str, Any] | None = None

    def _read(self) -> tuple[dict[str, np.ndarray], dict[str, Any]] | None:
        try:
            with safetensors.safe_open(self.path, "numpy") as file:
                label = json.loads(file.metadata()["label"])
                if not self.sealed and (self.key is None or label["key"] != self.key):
                    return None
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                whole = file.metadata()["check"] == digest(label) and label["content"] == _content(arrays)
        except (FileNotFoundError, safetensors.SafetensorError, ValueError, KeyError, TypeError):
            return None
        return (arrays, label) if whole else None

    @property
    def ready(self) -> bool:
        if self._label is None and (found := self._read()):
            self._label = found[1]
        return self._label is not None

    @property
    def stamp(self) -> str | None:
        """What the keys of later units include. It covers the arrays, since a GPU never trains the same ones twice."""
        return digest(self._label["key"], self._label["content"]) if self.ready and self._label else None

    @property
    def info(self) -> dict[str, Any]:
        if not (self.ready and self._label):
            raise self._absent()
        return self._label["info"]

    def load(self) -> dict[str, np.ndarray]:
        if not (found := self._read()):
            raise self._absent()
        return found[0]

    def save(self, arrays: dict[str, np.ndarray], **info: Any) -> None:
        if self.key is None:
            raise self._absent()
        if ran := self.departures():
            self.key = digest(self.key, ran)
        arrays = {name: np.array(array, order="C", copy=None) for name, array in arrays.items()}
        label = json.loads(json.dumps({"key": self.key, "content": _content(arrays), "info": info}))
        files.write(self.path, safetensors.numpy.save(arrays, {"label": json.dumps(label), "check": digest(label)}))
        self._label = label
        progress.note(self.seed, [(self.name, 1)], always=True)

    def _absent(self) -> Refusal:
        return Refusal(f"Seed {self.seed} has no up-to-date {self.name}. {self.remedy}")
