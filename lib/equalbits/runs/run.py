"""A run is a folder: a study, the units it has trained, and the notebooks and tables made from them."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock
import numpy as np

from equalbits import datasets, files, paths
from equalbits.datasets.images import SMALL
from equalbits.datasets.splits import Data
from equalbits.files import Refusal
from equalbits.runs import record, sources
from equalbits.study import Study, study_file
from equalbits.study.plugins import OwnCode, blamed, own_code

SETTINGS = ".settings.json"  # the study with this machine's paths in it, which therefore stays out of records
SOURCE = ".source"
MERGED = ".merged.json"  # in a run that was merged from parts: their identity and results
CHOICES = ".choices.json"  # the first seed's formats, where they came from its part


@dataclass
class Run:
    """`stage` is the notebook at work. With a `record`, that notebook takes its inputs from there."""

    study: Study
    folder: Path
    stage: str | None = None
    record: Path | None = None
    source: Path | None = None  # the study's file
    executed: Callable[[], list[str]] = list  # the cells that this kernel has run
    _data: Data | None = None

    @classmethod
    def of(cls, study: Study, out: str | None = None) -> "Run":
        if study.pool:
            study.pool.record = str(paths.outputs() / study.pool.record)
        return cls(study, Path(out).resolve() if out else paths.outputs() / "runs" / paths.slug(study.name))

    @classmethod
    def of_file(cls, name: str, out: str | None = None) -> "Run":
        """The run of a bundled name or a YAML file. Two files of one name do not take each other's default folder."""
        source = study_file.find(name)
        run = cls.of(study_file.load(source), out)
        run.source = source.resolve()
        if not out and (run.folder / SOURCE).exists():
            owner = (run.folder / (run.folder / SOURCE).read_text("utf-8")).resolve()
            if owner != run.source and owner.exists():
                raise Refusal(
                    f"{paths.shown(run.folder)} holds the run of {paths.shown(owner)}. "
                    f"Give {source} a `name` of its own, or a folder with --out."
                )
        return run

    @classmethod
    def stored(cls, folder: Path) -> "Run":
        return cls(Study.stored(files.read_json(folder / SETTINGS)), folder.resolve())

    @property
    def inputs(self) -> Path:
        return self.record or self.folder

    @property
    def merged(self) -> bool:
        return (self.folder / MERGED).exists()

    def to_score(self, seed: int | None) -> list[int]:
        """The seeds whose scores must be made from their units. A record and a merged run have only the scores."""
        return [] if self.record or self.merged else self.study.seeds if seed is None else [seed]

    def pooled_record(self) -> Path | None:
        if not self.study.pool:
            return None
        folder = Path(self.study.pool.record)
        if not folder.is_dir():
            raise Refusal(f"{self.study.name} pools with the record {folder.name}. Run and seal that study first.")
        record.require_intact(folder)
        return folder

    def note_pool(self) -> None:
        """Name the record that the study pools with. Only the study's own steps wait for it, and depend on it."""
        if pooled := self.pooled_record():
            files.write_json(self.folder / "pooled.json", {pooled.name: files.sha256(pooled / record.SUMS)})
        else:
            (self.folder / "pooled.json").unlink(missing_ok=True)

    def note_files(self, names: list[str] | None) -> None:
        """Keep the name of the file behind each scored row, for images that have one."""
        path = self.folder / "test_files.json"
        files.write_json(path, names) if names else path.unlink(missing_ok=True)

    def _dataset(self) -> datasets.Dataset:
        study, size = self.study, tuple(self.study.size or SMALL)
        if study.network.model and not study.size:
            from equalbits.models import pretrained

            size = pretrained.own_size(study.network.model)
        return datasets.load(study.data, not study.published, size, study.attributes, study.group, [*study.secrets])

    def data(self, split_seed: int) -> Data:
        """The last split is kept, since seeds often share it."""
        if self._data is None or self._data.split_seed != split_seed:
            self._data = Data(self._dataset(), split_seed, self.study.mirrors, self.study.task_images)
        return self._data

    def forget_data(self) -> None:
        self._data = None

    def _opened(self) -> datasets.Dataset:
        if self.stage != paths.STATS:
            raise Refusal(f"Only {paths.STATS} may read test labels and attributes. Make choices on dev data.")
        return self._dataset()

    def test_labels(self) -> np.ndarray:
        return self._opened().test_labels

    def test_cells(self, column: str) -> list[str]:
        return (whole := self._opened()).columns[column][len(whole.train_labels) :]

    def own_code(self) -> list[OwnCode]:
        found = []
        for path, user in self.study.code_files().items():
            with blamed(f"{paths.shown(self.source) if self.source else self.study.name}: {user}"):
                found.append(own_code(path))
        return found

    def identity(self) -> dict[str, str | None]:
        """Hashes of all that a seed's outputs depend on. A merged run has only its parts' word for them."""
        if self.merged:
            return files.read_json(self.folder / MERGED)["identity"]
        study = self.study
        return {
            "plan": study.preregistration and files.sha256(Path(study.preregistration)),
            "parameters": files.digest(study.public()),
            "code": files.digest(sources.whole(), [code.digest for code in self.own_code()]),
            "data": files.digest(datasets.fingerprint(study.data, study.attributes)),
        }

    def check_folder(self) -> None:
        if (self.folder / record.SUMS).exists():
            raise Refusal(f"{paths.shown(self.folder)} is a record, and records never change. Choose another --out.")
        if not (self.folder / SETTINGS).exists() and any(not f.name.startswith(".") for f in self.folder.glob("*")):
            raise Refusal(f"{paths.shown(self.folder)} holds other files. Choose a new or empty folder for --out.")

    def check_freeze(self) -> None:
        if (self.folder / "freeze.json").exists():
            frozen, now = files.read_json(self.folder / "freeze.json"), self.identity()
            if changed := [part for part in now if now[part] != frozen[part]]:
                raise Refusal(
                    f"{self.study.name} is frozen, and its {' and '.join(changed)} changed after it began. "
                    "Undo the change, or start afresh with another --out."
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops this lock when its holder dies, so there is never one to clear."""
        self.check_folder()
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise Refusal(f"Another run is using {paths.shown(self.folder)}. Wait, or choose another --out.") from None
        try:
            yield
        finally:
            lock.release()

    def begin(self) -> None:
        """Write down what is about to run, and freeze it if it is preregistered. The caller holds the lock."""
        if self.merged:
            raise Refusal(f"{paths.shown(self.folder)} was merged from parts, and cannot train. Choose another --out.")
        self.check_freeze()
        for path in self.folder.glob("scores/seed-*"):
            if path.stem not in [f"seed-{seed}" for seed in self.study.seeds]:
                path.unlink()
        files.write_json(self.folder / SETTINGS, self.study.model_dump(mode="json"))
        files.write_json(self.folder / "study.json", self.study.public())
        if self.source:
            files.write(self.folder / SOURCE, os.path.relpath(self.source, self.folder))
        shutil.rmtree(self.folder / "code", ignore_errors=True)
        for path, source in (file for code in self.own_code() for file in code.files.items()):
            name = self.study.code_name(path) or f"elsewhere/{files.digest(source)[:8]}/{path.name}"
            files.write(self.folder / "code" / name, source)
        if self.study.preregistration and not (self.folder / "freeze.json").exists():
            if any(self.folder.glob("seed-*")):
                raise Refusal(f"{paths.shown(self.folder)} holds results from before the freeze. Choose another --out.")
            files.write(self.folder / "preregistration.md", Path(self.study.preregistration).read_bytes())
            files.write_json(self.folder / "freeze.json", self.identity())
