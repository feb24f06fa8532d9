"""People's own images, from a folder of class folders or from an .npz, with a test set held out."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from equalbits.datasets import copies
from equalbits.datasets.dataset import Dataset
from equalbits.datasets.images import MAX_IMAGES, Size, as_images, as_labels, few, read_files, read_npz
from equalbits.files import Refusal

MAX_CLASSES, MIN_PER_CLASS = 1000, 10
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


def from_folder(root: Path, size: Size, grouped: bool) -> Dataset:
    names, paths, class_names, is_test = zip(*listing(root)[0], strict=True)
    labels, classes = as_labels(np.array(class_names), len(names))
    _check_classes(labels[~np.array(is_test)], classes)  # before the slow part
    images, notes = read_files(paths, names, size)
    return _split(images, labels, sum(is_test), names, classes, notes, grouped)


def from_npz(path: Path, size: Size, grouped: bool) -> Dataset:
    arrays = read_npz(path)
    keys = {"images", "labels"} | ({"test_images", "test_labels"} if any("test" in key for key in arrays) else set())
    if missing := sorted(keys - set(arrays)):
        cure = "Save images and labels, and for a test set of your own also test_images and test_labels."
        raise Refusal(f"{path} lacks {few(missing)}; it holds {few(sorted(arrays)) or 'nothing'}. {cure}")
    images, notes = as_images(arrays["images"], size)
    labels, classes = as_labels(arrays["labels"], len(images))
    _check_classes(labels, classes)
    names = [f"images[{index}]" for index in range(len(images))]
    if "test_images" not in keys:
        return _split(images, labels, 0, names, classes, notes, grouped)
    test_images, test_notes = as_images(arrays["test_images"], size)
    test_labels, test_classes = as_labels(arrays["test_labels"], len(test_images))
    if unknown := [name for name in test_classes if name not in classes]:
        raise Refusal(f"These classes of {path} have no training images: {few(unknown)}. Fill or remove them.")
    labels = np.concatenate([np.array([classes.index(name) for name in test_classes])[test_labels], labels])
    names = [f"test_images[{index}]" for index in range(len(test_images))] + names
    notes += [note for note in test_notes if note not in notes]
    return _split(np.concatenate([test_images, images]), labels, len(test_images), names, classes, notes, grouped)


def _split(
    images: np.ndarray,
    labels: np.ndarray,
    given: int,
    names: Sequence[str],
    classes: list[str],
    notes: list[str],
    grouped: bool,
) -> Dataset:
    """Drop repeats, then test on the first `given` images or, if there are none, on a sixth of each class."""
    kept, repeats = copies.drop_repeats(images, names)
    images, labels, rows, given = images[kept], labels[kept], np.arange(len(kept)), int((kept < given).sum())
    _check_classes(labels[given:], classes, repeats)
    groups, near = copies.near_copies(images, labels) if grouped else (rows, [])
    test, notes = rows[:given], notes + repeats + near
    if not given:
        shuffled = np.random.RandomState(0).permutation(np.unique(groups))  # NumPy never changes this stream
        members = [shuffled[labels[shuffled] == label] for label in range(len(classes))]
        test = np.sort(np.concatenate([copies.cut(each, groups, [(1, 6)])[0] for each in members]))
        notes.append(f"A sixth of each class ({len(test):,} images) was held out for testing, with a fixed seed.")
    train = np.flatnonzero(~np.isin(groups, groups[test]))
    if dropped := len(rows) - len(train) - len(test):
        notes.append(f"{dropped:,} training images were dropped, as near copies of the given test images.")
    _check_classes(labels[train], classes, repeats + near)
    within = (side.searchsorted(groups[side]) for side in (train, test))
    return Dataset(images[train], labels[train], images[test], labels[test], classes, notes, *within)


def _check_classes(train_labels: np.ndarray, classes: list[str], notes: Sequence[str] = ()) -> None:
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise Refusal(f"A data set needs 2 to {MAX_CLASSES:,} classes; this one has {len(classes):,}: {few(classes)}.")
    counts = np.bincount(train_labels, minlength=len(classes))
    if small := [f"{name} ({count})" for name, count in zip(classes, counts, strict=True) if count < MIN_PER_CLASS]:
        need = f"Each needs {MIN_PER_CLASS} distinct training images, and one more if no test set is given"
        raise Refusal(" ".join([f"Some classes are too small to split: {few(small)}. {need}.", *notes]))
