"""Pictures as messages: the best raw, JPEG or WebP picture that fits a cap. They need no PyTorch."""

import functools
import io
import math
import struct
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from PIL import Image

SHRINK = 0.8  # from one size that is tried to the next


def resized(pixels: np.ndarray, size: tuple[int, ...]) -> Image.Image:
    return Image.fromarray(pixels).resize((size[1], size[0]), Image.Resampling.BICUBIC)


@dataclass(frozen=True)
class Format:
    """Images of `size` are sent with a longer side of at most `side` pixels, in at most `cap` bits."""

    size: tuple[int, ...]
    cap: int
    side: int
    layout: ClassVar[str]
    least: ClassVar[int]  # bits that the smallest picture may take

    def scaled(self, side: int) -> tuple[int, ...]:
        return tuple(max(1, round(length * side / max(self.size))) for length in self.size)

    @property
    def sides(self) -> list[int]:
        """From `side` down to one pixel."""
        return sorted({max(1, round(self.side * SHRINK**step)) for step in range(40)}, reverse=True)

    @property
    def widths(self) -> list[int]:
        return [8] * (self.cap // 8)

    def write(self, pixels: np.ndarray) -> np.ndarray:
        """uint8 (*size, 3) to fields: the best quality that fits, at the first side where one does."""
        for side in self.sides:
            image, low, high, best = resized(pixels, self.scaled(side)), 0, 100, None
            while low <= high:
                quality = (low + high) // 2
                if len(content := self._compress(image, side, quality)) <= self.cap // 8:
                    best, low = content, quality + 1
                else:
                    high = quality - 1
            if best:
                return np.frombuffer(best, np.uint8)
        raise ValueError(f"no picture of this image fits {self.cap} bits; raise the cap")

    def read(self, fields: np.ndarray) -> np.ndarray:
        """The picture in one message's fields, enlarged to uint8 (*size, 3)."""
        with Image.open(io.BytesIO(self._file(fields.astype(np.uint8).tobytes())), formats=["JPEG", "WEBP"]) as image:
            if image.height > self.size[0] or image.width > self.size[1]:
                raise ValueError(f"its picture is {image.width}×{image.height}, which is larger than the images")
            return np.asarray(resized(np.asarray(image.convert("RGB")), self.size))

    def check(self, fields: np.ndarray) -> None:
        """Refuse a message that was cut short, where `read` would not."""

    def _compress(self, image: Image.Image, side: int, quality: int) -> bytes:
        raise NotImplementedError

    def _file(self, content: bytes) -> bytes:
        raise NotImplementedError


def _saved(image: Image.Image, kind: str, **options: Any) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


class WebP(Format):
    layout = "The bytes of one lossy VP8 key frame: a WebP file without its first 20 bytes."
    least = 320

    def _compress(self, image: Image.Image, side: int, quality: int) -> bytes:
        return _saved(image, "WEBP", quality=quality, method=4)[20:]

    def _file(self, content: bytes) -> bytes:
        return struct.pack("<4sI8sI", b"RIFF", len(content) + 12, b"WEBPVP8 ", len(content)) + content


@functools.cache
def _jpeg_header(size: tuple[int, ...], quality: int) -> bytes:
    """All of a JPEG file that comes before its scan. With the standard tables, it is the same for every picture."""
    blank = _saved(Image.new("RGB", (size[1], size[0])), "JPEG", quality=quality)
    return blank[: blank.rindex(b"\xff\xda") + 14]


class Jpeg(Format):
    layout = (
        "One byte for the picture's place in `sizes`, one for libjpeg's quality from 0 to 100, and then the "
        "entropy-coded scan of a baseline JPEG, in YCbCr 4:2:0 with the standard Huffman tables. Its header and its "
        "end marker are not sent."
    )
    least = 80

    def check(self, fields: np.ndarray) -> None:
        # libjpeg fills in a scan that ends early. A whole one opens the same whatever follows it.
        first, second = (self.read(np.r_[fields, [filler] * 8]) for filler in (0x55, 0xDB))
        if not np.array_equal(first, second):
            raise ValueError("its picture is cut short")

    def _compress(self, image: Image.Image, side: int, quality: int) -> bytes:
        scan = _saved(image, "JPEG", quality=quality)[len(_jpeg_header(self.scaled(side), quality)) : -2]
        return bytes([self.sides.index(side), quality]) + scan

    def _file(self, content: bytes) -> bytes:
        if len(content) < 3 or content[0] >= len(self.sides) or content[1] > 100:
            raise ValueError("it does not begin with a size and a quality")
        return _jpeg_header(self.scaled(self.sides[content[0]]), content[1]) + content[2:] + b"\xff\xd9"


class Pixels(Format):
    """The largest picture that fits at 3 bits a value, with as many bits a value as are then left, up to 8."""

    layout = "Red, green and blue of each pixel, row by row. A field of d bits is ⌊value × 2^d / 256⌋."
    least = 9

    @property
    def sides(self) -> list[int]:
        return [next(side for side in range(self.side, 0, -1) if 9 * math.prod(self.scaled(side)) <= self.cap)]

    @functools.cached_property
    def widths(self) -> list[int]:
        values = 3 * math.prod(self.scaled(self.sides[0]))
        return [min(8, self.cap // values)] * values

    def write(self, pixels: np.ndarray) -> np.ndarray:
        return np.asarray(resized(pixels, self.scaled(self.sides[0]))).ravel() >> (8 - self.widths[0])

    def read(self, fields: np.ndarray) -> np.ndarray:
        if len(fields) < len(self.widths):
            raise ValueError("its picture is cut short")
        middles = ((fields + 0.5) * 2 ** (8 - self.widths[0])).astype(np.uint8)
        return np.asarray(resized(middles.reshape(*self.scaled(self.sides[0]), 3), self.size))


FORMATS: dict[str, type[Format]] = {"PIXELS": Pixels, "JPEG": Jpeg, "WEBP": WebP}
