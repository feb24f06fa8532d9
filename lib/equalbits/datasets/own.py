"""People's own images, from a folder, a table or an .npz, with a test set held out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from equalbits.datasets import copies, folders, table
from equalbits.datasets.dataset import Dataset
from equalbits.datasets.groups import any_shared, deal, linked, of_values
from equalbits.datasets.images import Size, as_images, as_labels, few, read_files, read_npz
from equalbits.files import Refusal

MAX_CLASSES, MIN_PER_CLASS = 1000, 10


@dataclass
class Listing:
    """Image files, test images first, with the table that describes them and the names of files that are not used."""

    files: list[tuple[str, Path, str, bool]]  # name, path, class, and whether it is for testing
    attributes: table.Table | None
    ignored: list[str]


@dataclass
class Collection:
    """Images before they are split. The first `given` are for testing, and `columns` are the cells asked for."""

    images: np.ndarray
    labels: np.ndarray
    classes: list[str]
    names: Sequence[str]
    given: int
    columns: dict[str, list[str]]
    notes: list[str]


def listing(source: Path, attributes: str | None) -> Listing | None:
    """The files of a folder or a table. An .npz has none."""
    if source.is_dir():
        (files, ignored), described = folders.listing(source), table.read(Path(attributes)) if attributes else None
        classes = {name: label for name, _, label, _ in files}
        if described and (absent := [name for name in described.rows if name not in classes and name not in ignored]):
            raise described.refusal(absent, f"these are not in {source.name}; give paths from that folder")
        stated = described.column("label") if described and "label" in described.columns else {}
        other = [
            name
            for name, label in stated.items()
            if label and table.loosely(label) != table.loosely(classes.get(name, label))
        ]
        if described and other:
            raise described.refusal(
                other, "these labels are not their folders' names; to go by the table, give it as `data`"
            )
        return Listing(files, described, ignored)
    if attributes:
        raise Refusal("`attributes` goes with a folder. A table given as `data`, or an .npz, holds its own columns.")
    if source.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return None
    described = table.read(source)
    files = [(name, source.parent / name, label, False) for name, label in sorted(table.labels(described).items())]
    if absent := [name for name, path, *_ in files if not path.is_file()]:
        raise described.refusal(absent, "these files are not there; give paths from the table's folder")
    return Listing(files, described, [])


def from_files(found: Listing, size: Size, wanted: Sequence[str]) -> Collection:
    names, paths, class_names, is_test = zip(*found.files, strict=True)
    if wanted and not found.attributes:
        raise Refusal(f"The study names the column {wanted[0]}. Give the table that has it as `attributes`.")
    cells = {name: found.attributes.column(name) for name in wanted if found.attributes}
    labels, classes = as_labels(np.array(class_names), len(names))
    _check_classes(labels[~np.array(is_test)], classes)  # before the slow part
    images, notes = read_files(paths, names, size)
    columns = {name: [column.get(file, "") for file in names] for name, column in cells.items()}
    return Collection(images, labels, classes, names, sum(is_test), columns, notes)


def _array_column(arrays: dict[str, np.ndarray], path: Path, name: str, prefix: str, count: int) -> list[str]:
    if (column := arrays.get(prefix + name)) is None or column.size != count:
        raise Refusal(f"{path.name} needs an array {prefix}{name}, with one value for each of its {count:,} images.")
    return ["" if value != value else str(value) for value in column.ravel().tolist()]  # NaN is an empty cell


def from_npz(path: Path, size: Size, wanted: Sequence[str]) -> Collection:
    arrays = read_npz(path)
    keys = {"images", "labels"} | (
        {"test_images", "test_labels"} if any("test" in key for key in arrays if key not in wanted) else set()
    )
    if missing := sorted(keys - set(arrays)):
        cure = "Save images and labels, and for a test set of your own also test_images and test_labels."
        raise Refusal(f"{path} lacks {few(missing)}; it holds {few(sorted(arrays)) or 'nothing'}. {cure}")
    images, notes = as_images(arrays["images"], size)
    labels, classes = as_labels(arrays["labels"], len(images))
    _check_classes(labels, classes)
    names = [f"images[{index}]" for index in range(len(images))]
    columns = {name: _array_column(arrays, path, name, "", len(images)) for name in wanted}
    if "test_images" not in keys:
        return Collection(images, labels, classes, names, 0, columns, notes)
    test_images, test_notes = as_images(arrays["test_images"], size)
    test_labels, test_classes = as_labels(arrays["test_labels"], len(test_images))
    if unknown := [name for name in test_classes if name not in classes]:
        raise Refusal(f"These classes of {path} have no training images: {few(unknown)}. Fill or remove them.")
    labels = np.concatenate([np.array([classes.index(name) for name in test_classes])[test_labels], labels])
    names = [f"test_images[{index}]" for index in range(len(test_images))] + names
    notes += [note for note in test_notes if note not in notes]
    columns = {name: _array_column(arrays, path, name, "test_", len(test_images)) + columns[name] for name in wanted}
    return Collection(np.concatenate([test_images, images]), labels, classes, names, len(test_images), columns, notes)


def split(whole: Collection, near: bool, group: str | None) -> Dataset:
    """Drop repeats, then test on the given images or else on a sixth of each class. `near` copies form groups."""
    kept, repeats = copies.drop_repeats(whole.images, whole.names)
    images, labels, classes, rows = whole.images[: len(kept)], whole.labels[kept], whole.classes, np.arange(len(kept))
    for row in rows[rows != kept]:  # in place, since the images may fill half the memory
        images[row] = whole.images[kept[row]]
    test = rows[kept < whole.given]
    _check_classes(labels[len(test) :], classes, repeats)
    groups, said = copies.near_copies(images, labels) if near else (rows, [])
    if group:
        values = np.array([table.loosely(whole.columns[group][row]) for row in kept])
        known = rows[values != ""]
        groups = linked(groups, known, known[of_values(values[known])])
        said.append(f"The images form {len(np.unique(groups)):,} groups, and each stays on one side of every split.")
        said += [f"{len(rows) - len(known):,} images have no group, and count as one each."] * (len(known) < len(rows))
    if not whole.given:
        shuffled = np.random.RandomState(0).permutation(np.unique(groups))  # NumPy never changes this stream
        if any_shared(groups):
            test = deal(shuffled, groups, labels, (1 / 6, 5 / 6))[0]
        else:
            members = [shuffled[labels[shuffled] == label] for label in range(len(classes))]
            test = np.sort(np.concatenate([each[: len(each) // 6] for each in members]))
        share = "About a sixth" if any_shared(groups) else "A sixth"
        said.append(f"{share} of each class ({len(test):,} images) was held out for testing, with a fixed seed.")
    train = np.flatnonzero(~np.isin(groups, groups[test]))
    if dropped := len(rows) - len(train) - len(test):
        said.append(f"{dropped:,} training images were dropped, as near copies of test images or in groups with them.")
    _check_classes(labels[train], classes, repeats + said)
    sides, notes = (images[train], labels[train], images[test], labels[test]), whole.notes + repeats + said
    within = (train.searchsorted(groups[train]), test.searchsorted(groups[test]))
    columns = {name: [cells[row] for row in kept[np.r_[train, test]]] for name, cells in whole.columns.items()}
    return Dataset(*sides, classes, notes, *within, [whole.names[row] for row in kept[test]], columns)


def _check_classes(train_labels: np.ndarray, classes: list[str], notes: Sequence[str] = ()) -> None:
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise Refusal(f"A data set needs 2 to {MAX_CLASSES:,} classes; this one has {len(classes):,}: {few(classes)}.")
    counts = np.bincount(train_labels, minlength=len(classes))
    if small := [f"{name} ({count})" for name, count in zip(classes, counts, strict=True) if count < MIN_PER_CLASS]:
        need = f"Each needs {MIN_PER_CLASS} distinct training images, and one more if no test set is given"
        raise Refusal(" ".join([f"Some classes are too small to split: {few(small)}. {need}.", *notes]))
