"""People's files and arrays as uint8 RGB images of one size and class numbers, with notes on what was changed."""

import io
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from equalbits import memory
from equalbits.files import Refusal

Size = tuple[int, ...]  # height and width
SMALL: Size = (32, 32)  # the published study's, and the default
MAX_IMAGES, MAX_PIXELS, MAX_NPZ_BYTES = 2_000_000, 150_000_000, 32 * 2**30
FILE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "JPEG2000", "PPM", "QOI")
GREY, ON_WHITE, DEEP = "converted from grey to RGB", "composited on white", "reduced from 16 to 8 bits"


def few(names: Sequence[str]) -> str:
    """The first few names, then a count."""
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def _check_room(count: int, size: Size) -> None:
    """The images are held twice while they are split."""
    subject = f"{count:,} images of {size[1]}×{size[0]} pixels"
    memory.require(2 * count * size[0] * size[1] * 3, subject, "Lower `size`, or use fewer images")


def as_images(array: np.ndarray, size: Size = SMALL) -> tuple[np.ndarray, list[str]]:
    """Any unambiguous array of images as uint8 (n, *size, 3), and notes."""
    array = np.asarray(array)
    stack = array[..., None] if array.ndim == 3 else array
    if stack.ndim == 4 and stack.shape[3] > 4:
        stack = stack.transpose(0, 2, 3, 1)
    if stack.ndim != 4 or stack.shape[3] not in (1, 3, 4) or min(stack.shape[1:3]) <= 4 or not len(stack):
        raise Refusal(
            f"Images of shape {array.shape} are ambiguous. Pass (N, height, width), (N, height, width, channels) or "
            "(N, channels, height, width), with at least one image, 1, 3 or 4 channels and sides over 4 pixels."
        )
    count, height, width, channels = stack.shape
    if count > MAX_IMAGES or height * width > MAX_PIXELS:
        raise Refusal(f"Images of shape {array.shape} are over the limit of {MAX_IMAGES:,}, of {MAX_PIXELS:,} pixels.")
    changes = []
    if stack.dtype.kind == "u" and stack.itemsize == 2 and stack.max() > 255:
        stack, changes = stack >> 8, [DEEP]
        _check_depth(stack)
    stack = _as_bytes(stack)
    if channels == 1:
        stack, changes = stack.repeat(3, axis=3), [*changes, GREY]
    if stack.shape[1:] != (*size, 3):
        _check_room(count, size)
        changes += _fit(Image.fromarray(stack[0]), size)[1]
        stack = np.stack([_fit(Image.fromarray(image), size)[0] for image in stack])
    return np.require(stack, requirements=["C", "W"]), [
        f"The {width}×{height} images were {change}." for change in changes
    ]


def as_labels(array: np.ndarray, count: int) -> tuple[np.ndarray, list[str]]:
    """One label per image as int64 class numbers from 0, and the name of each class."""
    array = np.asarray(array)
    if array.shape not in ((count,), (count, 1)):
        raise Refusal(
            f"Labels of shape {array.shape} do not fit {count:,} images. Pass one label per image; "
            "for one-hot rows, pass labels.argmax(axis=1)."
        )
    array = array.reshape(count)
    if array.dtype.kind == "O" and len({type(label) for label in array}) == 1:  # as a pandas column gives them
        array = np.array(array.tolist())
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "replace")
    if array.dtype.kind in "UT":
        array = np.array([unicodedata.normalize("NFC", label) for label in array.tolist()])
    elif array.dtype.kind == "f" and np.all((array == array.round()) & (np.abs(array) < np.float64(2**63))):
        array = array.astype(np.int64)
    elif array.dtype.kind not in "biu":
        raise Refusal(f"These {array.dtype} labels do not name classes. Pass whole numbers or strings, none missing.")
    values, labels = np.unique(array, return_inverse=True)
    return labels.astype(np.int64), [str(value) for value in values]


def read_npz(path: Path | str) -> dict[str, np.ndarray]:
    """Every array of an .npz file. Pickles are never opened."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_NPZ_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_NPZ_BYTES / 2**30:g} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            return {key: np.asarray(arrays[key]) for key in arrays.files}
    except Exception as error:  # zipfile, zlib and NumPy each have errors of their own
        raise Refusal(
            f"Cannot read {path} ({error}). Pass an .npz written by numpy.savez, with arrays of numbers or strings "
            "and no Python objects, which would be pickled."
        ) from error


def read_files(paths: Sequence[Path], names: Sequence[str], size: Size = SMALL) -> tuple[np.ndarray, list[str]]:
    """Image files as uint8 (n, *size, 3), and notes. A refusal calls a file by its entry in `names`."""
    _check_room(len(paths), size)
    other_sizes, pixels = set(), np.empty((len(paths), *size, 3), np.uint8)
    for path, name in zip(paths, names, strict=True):  # headers first, so that most refusals come at once
        with _opened(path, name) as image:
            if image.format not in ("JPEG", "MPO"):
                other_sizes |= {image.size, image.size[::-1]}

    def decode(index: int) -> list[str]:
        with _opened(paths[index], names[index]) as image:
            # Draft mode shifts pixels slightly, which would hide that a PNG of this size is a copy of this JPEG.
            if image.size not in other_sizes:
                image.draft(None, (4 * max(size),) * 2)
            pixels[index], changes = as_pixels(image, size)
            return changes

    with ThreadPool(4) as pool:
        changes = list(pool.imap(decode, range(len(paths)), chunksize=16))
    if deep := [image for image, each in zip(pixels, changes, strict=True) if DEEP in each]:
        _check_depth(np.stack(deep))
    counts = Counter(change for each in changes for change in each)
    return pixels, [f"{count:,} of {len(paths):,} images were {change}." for change, count in counts.items()]


def as_pixels(image: Image.Image, size: Size) -> tuple[np.ndarray, list[str]]:
    """An image of any mode, size and orientation as uint8 (*size, 3), and what that took."""
    changes = ["turned upright by their EXIF tag"] if image.getexif().get(0x0112, 1) in range(2, 9) else []
    tiff, image = image.format == "TIFF", ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and not tiff):
        image, changes = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)), [*changes, DEEP]
    elif image.mode in ("I", "F"):  # Pillow's own conversion would clip these
        image = Image.fromarray(_as_bytes(np.asarray(image)))
    pixels, fitting = _fit(image, size)
    return pixels, changes + fitting


@contextmanager
def _opened(path: Path, name: str) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps an uncompressed TIFF, and scrambles it if its tag turns it by a quarter.
        with path.open("rb") as file, Image.open(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels")
            yield image
    except Exception as error:  # Pillow's decoders raise errors of many kinds
        cause = "broken, or a format that Pillow lacks" if isinstance(error, Image.UnidentifiedImageError) else error
        raise Refusal(f"Cannot read the image {name} ({cause}). Remove it, or replace it by a PNG or JPEG.") from error


def from_bytes(content: bytes, size: Size, stretch: float = 1) -> np.ndarray | None:
    """The image in a file's bytes, made `stretch` times as wide, as uint8 (*size, 3); or None if they hold none."""
    try:
        with Image.open(io.BytesIO(content), formats=FILE_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                return None
            upright = ImageOps.exif_transpose(image)
            return _fit(upright.resize((round(upright.width * stretch), upright.height)), size)[0]
    except Exception:  # Pillow's decoders raise errors of many kinds
        return None


def _share(cut: float) -> str:
    """In three steps, so that photos of many shapes make few notes."""
    return "under a tenth" if cut < 0.1 else "a tenth to a half" if cut <= 0.5 else "over half"


def _fit(image: Image.Image, size: Size) -> tuple[np.ndarray, list[str]]:
    """An 8-bit image of any mode and size as uint8 (*size, 3), and what that took."""
    changes = []
    if image.has_transparency_data:
        changes.append(ON_WHITE)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    elif image.mode != "RGB":
        changes.append(GREY if image.mode in ("1", "L") else "converted to RGB from a palette or another colour space")
    if image.size != size[::-1]:
        changes.append(f"resized to {size[1]}×{size[0]} (bicubic, antialiased)")
    width, height = (
        min(image.width, image.height * size[1] // size[0]),
        min(image.height, image.width * size[0] // size[1]),
    )
    if cut := 1 - width * height / (image.width * image.height):
        changes.append(f"centre-cropped, which cut {_share(cut)} of each")
    left, top = (image.width - width) // 2, (image.height - height) // 2
    centre = image.crop((left, top, left + width, top + height)).convert("RGB")
    return np.asarray(centre.resize((size[1], size[0]), Image.Resampling.BICUBIC)), changes


def _check_depth(high_bytes: np.ndarray) -> None:
    """Cameras and microscopes often keep 10 to 14 bits in a 16-bit file. Read as 16, those are nearly black."""
    if high_bytes.max() < 64:
        raise Refusal(
            "These 16-bit images use at most 14 bits, so their white is unknown. Rescale them to 8 or 16 bits."
        )


def _as_bytes(array: np.ndarray) -> np.ndarray:
    """Pixel values as uint8, where their scale is beyond doubt."""
    cure = "Pass whole numbers from 0 to 255 or floats from 0 to 1, with any standardisation undone."
    if array.dtype.kind not in "biuf":
        raise Refusal(f"Pixels of type {array.dtype} are not numbers. {cure}")
    low, high, whole = float(array.min()), float(array.max()), array.dtype.kind in "iu"
    if not np.isfinite([low, high]).all():
        raise Refusal(f"Some pixels are NaN or infinite. {cure}")
    if not whole and low > -1e-3 and high < 1 + 1e-3:  # the margin is for rounding errors
        return np.rint(array * np.float32(255)).astype(np.uint8)
    # Integers that stop at 1 are masks or truncated floats: as bytes they would be black.
    if low >= 0 and high <= 255 and high != 1 and (whole or np.array_equal(array, array.round())):
        return array.astype(np.uint8, copy=False)
    raise Refusal(f"The scale of {array.dtype} pixels from {low:g} to {high:g} is ambiguous. {cure}")
