"""`equalbits.load`: an exported arm, run by ONNX Runtime. Nothing here imports PyTorch."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image

from equalbits import files, pictures, wire
from equalbits.datasets.images import as_pixels
from equalbits.files import Refusal

FORMAT = 1  # of message.json


class Export:
    """`encode` needs only client.onnx, and `serve` only server.onnx. Both need message.json."""

    def __init__(self, folder: Path) -> None:
        if not (folder / "message.json").is_file():
            raise Refusal(f"{folder} has no message.json. Give a folder that `equalbits export` wrote.")
        self.folder, self.message = folder, files.read_json(folder / "message.json")
        if self.message["format"] > FORMAT:
            raise Refusal(f"{folder} has format {self.message['format']}. Upgrade equalbits to read it.")
        self.classes: list[str] = self.message["classes"]
        self.size, fields = tuple(self.message["size"]), self.message["fields"]
        self.widths, self._values = [field["width"] for field in fields], np.array([f["values"] for f in fields])
        self._floats, self._short = fields[0]["type"] == "float32", self.message.get("short_answers")
        picture = self.message.get("picture")
        self._picture = picture and pictures.FORMATS[picture["format"]](self.size, picture["cap"], picture["side"])
        self._session = functools.cache(self._open)

    def _open(self, side: str) -> onnxruntime.InferenceSession:
        if not (path := self.folder / f"{side}.onnx").is_file() or files.sha256(path) != self.message["sha256"][side]:
            raise Refusal(f"{path} is missing, or is not the one that was exported with this message.json.")
        return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def _run(self, side: str, row: np.ndarray) -> np.ndarray:
        session = self._session(side)
        return session.run(None, {session.get_inputs()[0].name: row[None]})[0][0]

    def encode(self, image: Image.Image) -> bytes:
        """One image's message. It is turned upright, cropped and resized as the study's images were."""
        if not isinstance(image, Image.Image):
            raise Refusal(f"encode takes a PIL image, not {type(image).__name__}. Use Image.open or Image.fromarray.")
        pixels = as_pixels(image, self.size)[0]
        fields = self._run("client", pixels)
        if self._picture and not self._short:
            fields = self._picture.write(fields)
        elif self._picture and fields[0] >= len(self.classes):
            fields = np.r_[fields, self._picture.write(pixels)]
        fields = fields.view(np.uint32) if self._floats else fields[fields.astype(np.int64) != wire.UNSENT]
        return wire.pack(fields[None], self.widths[: len(fields)]).tobytes()

    def _fields(self, message: bytes) -> np.ndarray:
        """The fields that were sent. The zeros that fill the last byte are none of them."""
        ends, stream = np.cumsum([0, *self.widths]), np.frombuffer(message, np.uint8)
        fewest, most = self.message["bytes"]
        if not fewest <= len(stream) <= most:
            expected = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
            raise ValueError(f"its length in bytes is {len(stream):,}, and must be {expected}")
        count = int(ends.searchsorted(8 * len(stream), "right")) - 1
        fields = wire.Messages(stream, self.widths[:count], 1)[:][0] if count else np.zeros(0, np.int64)
        if (wrong := np.flatnonzero(fields >= self._values[:count])).size:
            raise ValueError(f"field {wrong[0]} is {fields[wrong[0]]}, and must be below {self._values[wrong[0]]}")
        return fields

    def _answer(self, message: bytes) -> np.ndarray:
        fields = self._fields(message)
        if self._short and fields[0] < len(self.classes):
            if len(message) != (short := self.message["bytes"][0]):
                raise ValueError(f"its length in bytes is {len(message):,}, and must be {short} for a class alone")
            return np.array(self._short[fields[0]], np.float32)
        if self._picture:
            self._picture.check(picture := fields[bool(self._short) :])
            chances = self._run("server", self._picture.read(picture))
            if self._short:
                chances[fields[0] - len(self.classes)] *= self.message["hint"]
            return chances / chances.sum()
        if self._floats:
            return self._run("server", fields.astype(np.uint32).view(np.float32))
        return self._run("server", np.pad(fields, (0, len(self.widths) - len(fields)), constant_values=wire.UNSENT))

    def serve(self, message: bytes) -> np.ndarray:
        """One message's probability for each of `classes`."""
        if not isinstance(message, bytes | bytearray | memoryview):
            raise Refusal(f"serve takes the bytes of one message, not {type(message).__name__}.")
        try:
            return self._answer(bytes(message))
        except Refusal:
            raise
        except (ValueError, OSError) as error:  # Pillow's is an OSError
            cause = "its picture is damaged or cut short" if isinstance(error, OSError) else error
            raise Refusal(f"This is not a message of {self.message['arm']}: {cause}.") from None


def load(folder: Any) -> Export:
    """Open the folder that `equalbits export` wrote."""
    return Export(Path(folder).expanduser())
