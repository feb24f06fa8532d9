"""Finding the images in a folder of class folders."""

import os
import re
import unicodedata
from pathlib import Path

from equalbits.datasets.images import MAX_IMAGES, few
from equalbits.files import Refusal

TRAIN_FOLDERS, TEST_FOLDERS = ("train", "training"), ("test", "testing", "val", "valid", "validation")
CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2", ".tga"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
    # Pillow lacks these. They count as images so that they are refused, not skipped.
    *(".heic", ".heif", ".jxl", ".svg", ".exr", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf"),
}


def listing(root: Path) -> tuple[list[tuple[str, Path, str, bool]], list[str]]:
    """Each image as (relative name, path, class, is for testing), test images first; and the names of other files."""
    folders = {path.name.lower(): path for path in _entries(root) if path.is_dir()}
    for name, path in sorted(folders.items()) if len(folders) <= 4 else ():  # seg_train/ of class folders is train/
        words = [word for word in re.split("[^a-z]", name) if word in TRAIN_FOLDERS + TEST_FOLDERS]
        if words and words[0] not in folders and any(inner.is_dir() for inner in _entries(path)):
            folders[words[0]] = folders.pop(name)
    train = next((folders[name] for name in TRAIN_FOLDERS if name in folders), None)
    test = next((folders[name] for name in TEST_FOLDERS if name in folders), None)
    if not train or (not test and len(folders) > 1):  # beside bus/ and car/, train/ is a class
        train, test = root, None
    sides = [test, train] if test else [train]
    classes = [folder for side in sides for folder in _entries(side) if folder.is_dir()]
    if flat := [side for side in sides if not any(folder.parent == side for folder in classes)]:
        raise Refusal(f"{flat[0]} has no class folders. Put the images of each class in a subfolder of their own.")
    files, ignored, waiting = [], [], _entries(root)
    top, depth, known = len(root.parts), len(train.parts) + 1, {folder.parts for folder in classes}
    for path in waiting:  # grows as folders are opened
        name = _text("/".join(path.parts[top:]))
        if path.is_dir():
            waiting += _entries(path)
        elif path.suffix.lower() in SUFFIXES and path.parts[:depth] in known:
            files.append((name, path, _text(path.parts[depth - 1]), path.parts[: depth - 1] != train.parts))
        else:
            ignored.append(name)
        if len(waiting) > MAX_IMAGES:
            raise Refusal(f"{root} holds more than the limit of {MAX_IMAGES:,} files. Choose a part of it.")
    filled = {label for _, _, label, is_test in files if not is_test}
    if empty := sorted({_text(folder.name) for folder in classes} - filled):
        raise Refusal(f"These classes of {root} have no training images: {few(empty)}. Fill or remove their folders.")
    if test and not any(is_test for *_, is_test in files):
        raise Refusal(f"The class folders of {test} hold no images. Fill them, or remove it to have some held out.")
    return sorted(files, key=lambda file: (not file[3], file[0], file[1])), sorted(ignored)


def _entries(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if not path.name.startswith(".") and path.name.lower() not in CLUTTER]


def _text(name: str) -> str:
    """A file's name, the same on every file system."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))
