"""The four splits. Test labels are not among them: only the stats notebook can ask for those."""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np

from equalbits.datasets.dataset import Dataset
from equalbits.datasets.groups import any_shared, deal
from equalbits.datasets.images import few
from equalbits.datasets.secrets import Secret
from equalbits.files import Refusal, digest

MEMBERS = 5000  # images in each of the membership probe's four groups


@dataclass(frozen=True)
class Split:
    images: np.ndarray  # uint8, (n, height, width, 3)
    labels: np.ndarray | None
    groups: np.ndarray | None = None  # equal for images that belong together; None if none do

    @classmethod
    def of(cls, images: np.ndarray, labels: np.ndarray | None, groups: np.ndarray | None) -> "Split":
        return cls(images, labels, groups if any_shared(groups) else None)


def stratify(labels: np.ndarray, rng: np.random.Generator, groups: np.ndarray | None = None) -> list[np.ndarray]:
    """Sorted row numbers of task, dev and aux: each class is shuffled in turn and cut 70/10/20, between any groups."""
    if groups is not None and any_shared(groups):
        return deal(rng.permutation(np.unique(groups)), groups, labels, (0.7, 0.1, 0.2))
    shuffled = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    cuts = [np.split(rows, [len(rows) * 7 // 10, len(rows) * 8 // 10]) for rows in shuffled]
    return [np.sort(np.concatenate(part)) for part in zip(*cuts, strict=True)]


def thinned(rows: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """About `count` of the rows, evenly spaced within each class. No class is lost."""
    classes = (rows[labels[rows] == label] for label in np.unique(labels[rows]))
    kept = [own[np.linspace(0, len(own) - 1, -(-len(own) * count // len(rows)), dtype=int)] for own in classes]
    return np.unique(np.concatenate(kept))


def mirror(images: np.ndarray) -> np.ndarray:
    return images[:, :, ::-1].copy()


class Data:
    """One split of a data set, with the probes' coins and subsets from the same generator."""

    def __init__(self, dataset: Dataset, split_seed: int, mirrors: bool = True, task_images: int | None = None) -> None:
        rng, self.size = np.random.default_rng(split_seed), dataset.test_images.shape[1:3]
        rows = stratify(dataset.train_labels, rng, groups := dataset.train_groups)
        if task_images and task_images < len(rows[0]):
            rows[0] = thinned(rows[0], dataset.train_labels, task_images)
        self.task, self.dev, self.aux = (
            Split.of(dataset.train_images[part], dataset.train_labels[part], None if groups is None else groups[part])
            for part in rows
        )
        if unseen := [
            dataset.classes[label] for label in np.setdiff1d(dataset.train_labels, dataset.train_labels[rows[0]])
        ]:
            raise Refusal(
                f"These classes lie in so few groups that none was left to train on: {few(unseen)}. Add more."
            )
        self.test_files = dataset.test_files
        self.columns = {  # of task, dev and aux: those of test stay with its labels
            split: {name: np.array(cells)[part] for name, cells in dataset.columns.items()}
            for split, part in zip(("task", "dev", "aux"), rows, strict=True)
        }
        self._tested = {name for name, cells in dataset.columns.items() if any(cells[len(dataset.train_labels) :])}
        self.columns_digest = digest(dataset.columns)
        self.test = Split.of(dataset.test_images.copy(), None, dataset.test_groups)
        self.classes, self.notes, self.split_seed = dataset.classes, dataset.notes, split_seed
        sizes = {name: len(getattr(self, name).images) for name in ("task", "dev", "aux", "test")}
        self.coins = {name: rng.integers(0, 2, sizes[name]) for name in ("aux", "dev", "test")}
        group = min(MEMBERS, sizes["task"] // 2, sizes["aux"], sizes["test"])
        counts = {"task": 2 * group, "aux": group, "test": group}
        self.subsets = {name: rng.choice(sizes[name], count, replace=False) for name, count in counts.items()}
        self.sizes, self.mirrors = sizes, mirrors
        self.test_labels_digest = hashlib.sha256(dataset.test_labels.data).hexdigest()

    @functools.cached_property
    def digest(self) -> str:
        content = hashlib.sha256(self.test.images.data)
        for split in (self.task, self.dev, self.aux):
            assert split.labels is not None
            content.update(split.images.data)
            content.update(split.labels.data)
        return content.hexdigest()

    @property
    def pair_labels(self) -> np.ndarray:
        assert self.aux.labels is not None
        return np.tile(self.aux.labels, 1 + self.mirrors)

    @property
    def examples(self) -> np.ndarray:
        """Rows of dev for the notebooks to show: the first image, and one of each other class up to eight in all."""
        assert self.dev.labels is not None
        firsts = np.sort(np.unique(self.dev.labels, return_index=True)[1])
        return np.r_[firsts, np.setdiff1d(np.arange(min(8, len(self.dev.labels))), firsts)][:8]

    def secret(self, name: str, kind: str | None) -> Secret:
        known = np.concatenate([cells[name] for cells in self.columns.values()])
        secret = Secret.of(name, kind, known.tolist(), self.columns["aux"][name].tolist())
        secret.require_learnable(self.columns["dev"][name].tolist())
        if name not in self._tested:
            raise Refusal(f"No test image has a value for the secret {name}. Add their rows to the table.")
        return secret

    def credit(self, count: int = 8) -> str:
        """Who made the first examples, where the set says so."""
        names = self.columns["dev"].get("credit")
        return "" if names is None else f"Photos, from the left: {'; '.join(names[self.examples[:count]])}. CC BY 2.0."

    def images(self, part: str) -> np.ndarray:
        """The images behind one batch of messages.

        `pairs` is aux and any mirror images; `queries-k` is k shifted copies of aux; `members` is the membership
        probe's share of task; any other part is a split, as it is, `-mirrored`, or sent `-again`.
        """
        name, _, detail = part.partition("-")
        if name == "pairs":
            return np.concatenate([self.aux.images, mirror(self.aux.images)]) if self.mirrors else self.aux.images
        if name == "queries":
            return self._queries(int(detail))
        if name == "members":
            return self.task.images[self.subsets["task"]]
        images: np.ndarray = getattr(self, name).images
        return mirror(images) if detail == "mirrored" else images

    def _queries(self, copies: int) -> np.ndarray:
        # Reflected edges, not black ones: the attacker wants images that look like the victim's.
        margin = min(self.size) // 8
        padded = np.pad(self.aux.images, ((0, 0), (margin, margin), (margin, margin), (0, 0)), mode="reflect")
        crops = np.lib.stride_tricks.sliding_window_view(padded, (*self.size, 3), axis=(1, 2, 3))[:, :, :, 0]
        rng, rows = np.random.default_rng([self.split_seed, 1]), np.arange(len(padded))
        queries = np.empty((copies, *self.aux.images.shape), np.uint8)
        for copy in range(copies):
            shifted = crops[rows, *rng.integers(0, 2 * margin + 1, (2, len(rows)))]
            queries[copy] = shifted[:, :, ::-1] if copy % 2 and self.mirrors else shifted
        return queries.reshape(-1, *self.size, 3)
