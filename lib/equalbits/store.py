"""The one checked store, for data sets and for units: arrays in a file that is valid only under its key."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from equalbits import files
from equalbits.files import digest

Arrays = dict[str, np.ndarray]
Label = dict[str, Any]  # a file's `key`, the digest of its `content`, and its `info`


def _content(arrays: Arrays) -> str:
    return digest({name: [a.dtype, a.shape, hashlib.sha256(a.data).hexdigest()] for name, a in arrays.items()})


def write(path: Path, key: str, arrays: Arrays, info: dict[str, Any]) -> Label:
    arrays = {name: np.array(array, order="C", copy=None) for name, array in arrays.items()}
    label = json.loads(json.dumps({"key": key, "content": _content(arrays), "info": info}))
    metadata = {"label": json.dumps(label), "check": digest(label)}

    def save(partial: Path) -> None:
        safetensors.numpy.save_file(arrays, partial, metadata)
        partial.chmod(path.parent.stat().st_mode & 0o666)  # it comes readable by its owner alone

    try:
        files.write(path, save)
    except safetensors.SafetensorError as error:
        raise OSError(f"{path}: {error}") from None
    return label


def read(path: Path, key: str | None) -> tuple[Arrays, Label] | None:
    """None if the file is missing, cut short, altered or under another key. With no key, any will do."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            label = json.loads(file.metadata()["label"])
            if key not in (None, label["key"]):
                return None
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            whole = file.metadata()["check"] == digest(label) and label["content"] == _content(arrays)
    except (OSError, safetensors.SafetensorError, ValueError, KeyError, TypeError):
        return None
    return (arrays, label) if whole else None
