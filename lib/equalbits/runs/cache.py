"""The cache. A unit is one stored file, under a key that covers the settings, inputs and code that made it."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from equalbits import paths, progress, store
from equalbits.codecs.arms import Arm
from equalbits.files import Refusal, digest, read_json
from equalbits.models import pretrained
from equalbits.models.split import fingerprint
from equalbits.paths import ATTACKERS, CLIENT, CODECS, SERVER, STATS, slug
from equalbits.runs import sources
from equalbits.runs.plan import Options, Plan
from equalbits.runs.run import CHOICES, Run
from equalbits.study.plugins import OwnCode
from equalbits.study.settings import AttackSettings

Made = Iterable[tuple[Any, store.Arrays, dict[str, Any]]]  # what was asked for, its arrays, and what is known of it


@dataclass
class Unit:
    """`key` is None while an input is missing. A unit of a record is `sealed`, and stands whatever its key."""

    name: str
    path: Path
    key: str | None
    seed: int
    remedy: str
    sealed: bool
    label: store.Label | None = None

    def _read(self) -> store.Arrays | None:
        found = store.read(self.path, None if self.sealed else self.key) if self.sealed or self.key else None
        arrays, self.label = found or (None, None)
        return arrays

    @property
    def ready(self) -> bool:
        return self.label is not None or self._read() is not None

    @property
    def stamp(self) -> str | None:
        """What the keys of later units include. It covers the arrays, since a GPU never trains the same ones twice."""
        return digest(self.label["key"], self.label["content"]) if self.ready and self.label else None

    @property
    def info(self) -> dict[str, Any]:
        if not (self.ready and self.label):
            raise self.absent()
        return self.label["info"]

    def load(self) -> store.Arrays:
        if (arrays := self._read()) is None:
            raise self.absent()
        return arrays

    def absent(self) -> Refusal:
        return Refusal(f"Seed {self.seed} has no up-to-date {self.name}. {self.remedy}")


class Cache:
    """The units of one seed. With `guess`, an open choice counts as the first candidate, for a dry run."""

    def __init__(self, run: Run, seed: int | None = None, guess: bool = False) -> None:
        self.run, self.study, self.guess, self.plan = run, run.study, guess, Plan(run, seed, self._chosen)
        self.seed, self._units, self._codecs = self.plan.seed, dict[tuple, Unit](), dict[str, Unit]()
        self._served = functools.cache(self._served_by)
        self._code, self._network = functools.cache(self._code_of), self.study.public()["network"]

    def fills(self, unit_of: Callable[..., Unit]) -> Callable[[Callable[[list], Made]], Callable[[Iterable], None]]:
        """Decorate a function that makes units: it is asked only for the missing ones, and what it yields is stored."""

        def unit(item: Any) -> Unit:
            return unit_of(*item) if isinstance(item, tuple) else unit_of(item)

        def fill(make: Callable[[list], Made], items: Iterable) -> None:
            missing = {found.path: item for item in items if not (found := unit(item)).ready}
            for item, arrays, info in make(list(missing.values())) if missing else ():
                if not (made := unit(item)).key:
                    raise made.absent()
                if ran := sources.departures(str(self.run.stage), self.run.executed()):
                    made.key = digest(made.key, ran)
                made.label = store.write(made.path, made.key, arrays, info)
                progress.note(self.seed, [(made.name, 1)], always=True)

        return lambda make: functools.partial(fill, make)

    def _chosen(self, arm: str, seed: int) -> Options:
        if seed != self.seed:
            given = self.run.folder / CHOICES
            return read_json(given)[arm] if given.exists() else self._first._chosen(arm, seed)
        unit = self.codec(arm)
        return self.plan.candidates(arm)[0] if self.guess and not unit.ready else unit.info["options"]

    @functools.cached_property
    def _first(self) -> "Cache":
        return Cache(self.run, guess=self.guess)

    @functools.cached_property
    def _data(self) -> list[Any]:
        data = self.plan.data
        if self.run.record:
            facts = read_json(self.run.record / "scores" / f"seed-{self.study.seeds[0]}.json")
            if self.seed == facts["seed"] and data.digest != facts["data"]["digest"]:
                raise Refusal(f"{Path(self.study.data).name} is not the data that this record was made from.")
        return [data.digest, data.split_seed, data.mirrors, self.study.protocol]

    def _code_of(self, stage: str, scoring: bool) -> list[Any]:
        unused = sources.UNUSED if scoring else f"{sources.UNUSED} {sources.SCORING}"
        return [sources.library_digest(without=unused), sources.method(stage, scoring)]

    def _unit(
        self,
        stage: str,
        name: str,
        file: str,
        settings: Any,
        inputs: Sequence[Unit],
        own: OwnCode | None = None,
        scoring: bool = False,
    ) -> Unit:
        run, stamps = self.run, [unit.stamp for unit in inputs]
        sealed = run.record is not None and stage < str(run.stage)
        key = digest(self.seed, name, settings, stamps, self._data, self._code(stage, scoring), own and own.digest)
        path = (run.inputs if sealed else run.folder) / f"seed-{self.seed}" / stage[3:] / f"{file}.safetensors"
        bundled = (paths.BUNDLE / "params" / f"{self.study.name}.yml").exists()
        remedy = (
            "A record keeps weights and messages only for its first seed's primary pair, if at all."
            if sealed
            else f"Make it with `equalbits run {self.study.name}{'' if bundled else '.yml'}`, "
            f"or `papermill notebooks/{stage}.ipynb out.ipynb -p seed {self.seed}` and the same study."
        )
        return self._units.setdefault(
            (path, key), Unit(name, path, key if all(stamps) else None, self.seed, remedy, sealed)
        )

    @functools.cached_property
    def _pretrained(self) -> list[Any]:
        """What a pretrained model really is, whatever its name."""
        model = self.plan.pretrained()
        code = model and pretrained.code_of(model)
        return [fingerprint(pretrained.load(model, self.plan.data.size)), code and code.digest] if model else []

    def _served_by(self, model: str) -> list[Any]:
        code = pretrained.code_of(model)
        return [fingerprint(self.plan.server(model).tail[:-1]), self.study.server_size, code and code.digest]

    def network(self, name: str = "network") -> Unit:
        settings = self._network | {"epochs": self.study.networks[name]}
        return self._unit(CLIENT, name, name, [settings, self._pretrained], [])

    def _format(self, arm: Arm) -> list[Any]:
        settings, server = self.study.arms[arm.name], self.plan.server_of(arm.name)
        return [settings.codec.rpartition(":")[2], settings.cap, arm.options, server and self._served(server)]

    def weights(self, arm: Arm) -> Unit:
        settings: list[Any] = [arm.training.model_dump(), None if arm.shares else self._format(arm)]
        if secret := arm.training.against:
            settings.append([self.plan.data.columns_digest, self.study.secrets[secret]])
        return self._unit(CODECS, arm.learns, f"weights.d/{slug(arm.learns)}", settings, [self.network()], arm.own)

    def codec(self, arm: str) -> Unit:
        if (known := self._codecs.get(arm)) and known.ready:  # every later unit's key starts from this one
            return known
        outlines = [self.plan.outline(arm, options) for options in self.plan.candidates(arm)]
        inputs = [self.network(), *(self.weights(outline) for outline in outlines if outline.trains)]
        settings = [outlines[0].training.model_dump(), *map(self._format, outlines)]
        self._codecs[arm] = self._unit(CODECS, f"{arm} codec", f"{slug(arm)}/codec", settings, inputs, outlines[0].own)
        return self._codecs[arm]

    def messages(self, arm: str, images: str) -> Unit:
        return self._unit(CODECS, f"{arm} messages for {images}", f"{slug(arm)}/{images}", images, [self.codec(arm)])

    def _sent(self, arm: str, image_sets: Iterable[str] = ()) -> list[Unit]:
        return [self.messages(arm, images) for images in image_sets or self.plan.image_sets(arm)]

    def logits(self, arm: str) -> Unit:
        return self._unit(SERVER, f"{arm} logits", slug(arm), None, self._sent(arm))

    def attacker(self, attack: AttackSettings) -> Unit:
        """An attacker's weights."""
        recipe = attack.attacker.model_dump(include={"options", "epochs", "loss", "queries"})
        settings = [attack.attacker.model.rpartition(":")[2], recipe, attack.role, attack.pairs]
        inputs, own = self._sent(attack.arm, ["dev", *attack.image_sets]), self.plan.attacker(attack)[1]
        return self._unit(ATTACKERS, attack.title, f"weights.d/{slug(attack.title)}", settings, inputs, own)

    def scores(self, attack: AttackSettings) -> Unit:
        """They hang on their attacker's key and not on its weights, so that a part can carry them alone."""
        inputs = self._sent(attack.arm, ["dev", "test", *attack.image_sets])
        inputs += [self.network("judge")] if self.study.judge_epochs else []
        judge = self.study.judge and self._served(self.study.judge)
        settings, file = [self.attacker(attack).key, self.study.rank, judge], f"{slug(attack.arm)}/{slug(attack.name)}"
        return self._unit(ATTACKERS, attack.title, file, settings, inputs, scoring=True)

    def attack(self, attack: AttackSettings) -> Unit:
        """Whichever spares an attack its training: its scores, or else its attacker."""
        return scores if (scores := self.scores(attack)).ready else self.attacker(attack)

    def probe(self, arm: str | None, kind: str) -> Unit:
        name, inputs = f"{kind} probe on {arm or 'FY'}", self._sent(arm) if arm else []
        return self._unit(STATS, name, slug(name), self.plan.data.test_labels_digest, inputs)

    def secret(self, arm: str | None, secret: str) -> Unit:
        """The best probe's guesses on test."""
        name, inputs, data = f"{secret} read from {arm or 'FY'}", self._sent(arm) if arm else [], self.plan.data
        settings = [data.test_labels_digest, data.columns_digest, self.study.secrets[secret]]
        return self._unit(STATS, name, f"secrets.d/{slug(name)}", settings, inputs)
