"""Every unit of one seed: its file, what its key covers, and how to load it."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from equalbits import attackers, codecs, device, paths, sources, wire
from equalbits.arms import Arm
from equalbits.attack import Attempt, Pairs, epochs_of
from equalbits.codecs.base import Codec, Pretrained, Setup, restore
from equalbits.data import Data
from equalbits.files import Refusal, digest, read_json
from equalbits.network import Network
from equalbits.paths import ATTACKERS, CLIENT, CODECS, SERVER, STATS, slug
from equalbits.plugins import OwnCode, blamed, resolve
from equalbits.run import CHOICES, Run
from equalbits.scores import Scorer
from equalbits.study import Attack
from equalbits.units import Unit

PROBES = ("flip", "brightness", "membership")


class Plan:
    """With `guess`, a choice that is not made yet counts as the first candidate, so that a dry run can go on."""

    def __init__(self, run: Run, seed: int | None = None, guess: bool = False) -> None:
        self.run, self.study, self.guess = run, run.study, guess
        self.seed = self.study.seeds[0] if seed is None else seed
        listed = self.seed in self.study.seeds
        if type(self.seed) is not int or self.seed < 0 or (self.study.preregistration and not listed):
            raise Refusal(f"{seed!r} is not a seed of {self.study.name}. Use one of {self.study.seeds}.")
        self.arms = self.study.primary if run.record else self.study.arms_of(self.seed)
        self._made: dict[Any, Any] = {}
        self._codec = functools.cache(self._find_codec)
        self._library = sources.library_digest(without=sources.UNUSED.split())
        if not guess:
            device.tune()
        if seed is not None and not guess:
            device.take_gpu(self.study.seeds.index(seed) if listed else seed)

    @property
    def data(self) -> Data:
        return self.run.data(self.study.split_seed(self.seed))

    @functools.cached_property
    def _data_digest(self) -> list[Any]:
        if self.run.record:
            facts = read_json(self.run.record / "scores" / f"seed-{self.study.seeds[0]}.json")
            if self.seed == facts["seed"] and self.data.digest != facts["data"]["digest"]:
                raise Refusal(f"{Path(self.study.data).name} is not the data that this record was made from.")
        return [self.data.digest, self.data.split_seed, self.study.mirrors, self.study.protocol]

    def _unit(
        self, stage: str, name: str, file: str, settings: Any, inputs: Sequence[Unit], own: OwnCode | None = None
    ) -> Unit:
        """The key covers the library, the method of the notebook that makes the unit, and the user's own code."""
        run, stamps = self.run, [unit.stamp for unit in inputs]
        sealed = run.record is not None and stage < str(run.stage)
        code = [self._library, sources.method(stage), own and own.digest]
        key = digest(self.seed, name, settings, stamps, self._data_digest, code)
        path = (run.inputs if sealed else run.folder) / f"seed-{self.seed}" / stage[3:] / f"{file}.safetensors"
        bundled = (paths.BUNDLE / "params" / f"{self.study.name}.yml").exists()
        remedy = (
            "A record keeps weights and messages only for its first seed's primary pair, if at all."
            if sealed
            else f"Make it with `equalbits run {self.study.name}{'' if bundled else '.yml'}`, "
            f"or `papermill notebooks/{stage}.ipynb out.ipynb -p seed {self.seed}` and the same study."
        )
        unit = Unit(name, path, key if all(stamps) else None, self.seed, remedy, sealed)
        unit.departures = lambda: sources.departures(stage, run.executed())
        return self._made.setdefault((path, key), unit)

    # The client

    def networks(self) -> dict[str, int]:
        """The epochs of each network to train."""
        return {"network": self.study.network.epochs} | (
            {"judge": self.study.judge_epochs} if self.study.judge_epochs else {}
        )

    def blank_network(self) -> Network:
        return Network(len(self.data.classes), self.study.network.cut, self.study.network.residual)

    def network_unit(self, name: str = "network") -> Unit:
        settings = self.study.network.model_dump() | {"epochs": self.networks()[name]}
        return self._unit(CLIENT, name, name, settings, [])

    def network(self, name: str = "network") -> Network:
        """A trained network, frozen and in eval mode."""
        network = self.blank_network()
        restore(network, self.network_unit(name).load())
        return device.place(network).eval().requires_grad_(False)

    # The codecs

    def _find_codec(self, arm: str) -> tuple[type[Codec], OwnCode | None]:
        with blamed(f"Arm {arm}"):
            return resolve(self.study.arms[arm].codec, Codec, codecs.BUILT_IN)

    def _chosen(self, arm: str) -> dict[str, Any]:
        unit = self.codec_unit(arm)
        return self.candidates(arm)[0] if self.guess and not unit.ready else unit.info["options"]

    @functools.cached_property
    def _first(self) -> "Plan":
        return Plan(self.run, guess=self.guess)

    def candidates(self, arm: str) -> list[dict[str, Any]]:
        """The options to try. Later seeds take the first seed's choice, and `like` takes another arm's."""
        spec = self.study.arms[arm]
        if len(spec.candidates) > 1 and self.seed != self.study.seeds[0]:
            given = self.run.folder / CHOICES
            return [read_json(given)[arm] if given.exists() else self._first._chosen(arm)]
        inherited = self._chosen(spec.like) if spec.like else {}
        return [inherited | spec.options | candidate for candidate in spec.candidates]

    def build(self, arm: str, options: dict[str, Any], network: Network) -> Arm:
        spec = self.study.arms[arm]
        kind, own = self._codec(arm)
        return Arm(arm, kind, options, Setup(network, spec.cap), spec.training, self.seed, own, self.study.published)

    @functools.cached_property
    def stand_in(self) -> Network:
        return device.place(self.blank_network()).eval().requires_grad_(False)

    def outline(self, arm: str, options: dict[str, Any]) -> Arm:
        """An arm behind an untrained client, which is enough to know its bits and what it would train."""
        if (key := digest(arm, options)) not in self._made:
            self._made[key] = self.build(arm, options, self.stand_in)
        return self._made[key]

    def weights_unit(self, arm: Arm) -> Unit:
        spec = self.study.arms[arm.name]
        own = None if arm.shares else [spec.codec.rpartition(":")[2], spec.cap, arm.options]
        settings, place = [spec.training.model_dump(), own], f"weights.d/{slug(arm.learns)}"
        return self._unit(CODECS, arm.learns, place, settings, [self.network_unit()], arm.own)

    def codec_unit(self, arm: str) -> Unit:
        if (known := self._made.get(("codec", arm))) and known.ready:  # every later unit's key starts from this one
            return known
        name, place, own = f"{arm} codec", f"{slug(arm)}/codec", self._codec(arm)[1]
        spec = self.study.arms[arm]
        outlines = [self.outline(arm, options) for options in self.candidates(arm)]
        inputs = [self.network_unit(), *(self.weights_unit(outline) for outline in outlines if outline.trains)]
        settings = [
            spec.codec.rpartition(":")[2],
            spec.cap,
            spec.training.model_dump(),
            [outline.options for outline in outlines],
        ]
        unit = self._made["codec", arm] = self._unit(CODECS, name, place, settings, inputs, own)
        return unit

    def fitted(self, arm: str, network: Network | None = None) -> Arm:
        """The chosen candidate as it was saved. It stands behind the trained network, given or loaded."""
        unit = self.codec_unit(arm)
        fitted = self.build(arm, unit.info["options"], network or self.network())
        restore(fitted.whole, unit.load())
        return fitted

    def parts(self, arm: str) -> list[str]:
        """The sets of images whose messages this arm must send."""
        attacks = self.attacks(arm)
        queries = sorted({f"queries-{attack.attacker.queries}" for attack in attacks if attack.attacker.queries})
        probed = ["dev-mirrored", "test-mirrored", "members"] if arm in self.study.probes else []
        probed += ["aux-mirrored"] if probed and not self.study.mirrors else []
        again = ["test-again"] if self._codec(arm)[1] and not self.study.published else []  # it may draw at random
        return ["dev", "test", *(["pairs"] if attacks or probed else []), *queries, *probed, *again]

    def messages_unit(self, arm: str, part: str) -> Unit:
        name, place = f"{arm} messages for {part}", f"{slug(arm)}/{part}"
        return self._unit(CODECS, name, place, part, [self.codec_unit(arm)])

    def messages(self, arm: Arm, part: str) -> wire.Messages:
        unit = self.messages_unit(arm.name, part)
        return wire.Messages(unit.load()["stream"], arm.codec.widths, unit.info["count"])

    # The server, the attackers and the probes

    def logits_unit(self, arm: str) -> Unit:
        inputs = [self.messages_unit(arm, part) for part in self.parts(arm)]
        return self._unit(SERVER, f"{arm} logits", slug(arm), None, inputs)

    def bits(self, arm: str) -> int:
        return self.outline(arm, self._chosen(arm)).bits

    def attacks(self, arm: str) -> list[Attack]:
        return self.study.attacks(self.seed, arm, self.bits(arm))

    def attacker(self, attack: Attack) -> tuple[type[attackers.Attacker], OwnCode | None]:
        with blamed(f"Attacker {attack.name}"):
            return resolve(attack.attacker.model, attackers.Attacker, attackers.BUILT_IN)

    @staticmethod
    def _pair_parts(attack: Attack) -> list[str]:
        return ["pairs", *([f"queries-{attack.attacker.queries}"] if attack.attacker.queries else [])]

    def attack_unit(self, arm: str, attack: Attack) -> Unit:
        own = self.attacker(attack)[1]
        recipe = attack.attacker.model_dump(include={"options", "epochs", "loss", "queries"})
        inputs = [self.messages_unit(arm, part) for part in ("dev", "test", *self._pair_parts(attack))]
        inputs += [self.network_unit("judge")] if self.study.judge_epochs else []
        name, place = f"{attack.name} on {arm}", f"{slug(arm)}/{slug(attack.name)}"
        settings = [attack.attacker.model.rpartition(":")[2], recipe, attack.role, attack.pairs, self.study.rank]
        return self._unit(ATTACKERS, name, place, settings, inputs, own)

    def images(self, *parts: str) -> torch.Tensor:
        """The images of some parts, put on the device once for all the arms."""
        if parts not in self._made:
            self._made[parts] = device.resident(np.concatenate([self.data.images(part) for part in parts]))
        return self._made[parts]

    def overheard(self, arm: Arm, attack: Attack, part: str) -> torch.Tensor:
        """Some messages as an attacker reads them: decoded, or else as their bits."""
        messages = self.messages(arm, part)
        return device.resident(messages.bits()) if self.attacker(attack)[0].reads_bits else arm.received(messages)

    def attempt(self, arm: Arm, attack: Attack) -> Attempt:
        """An untrained attacker with its training pairs and its dev pairs."""
        pairs, dev = (
            Pairs(torch.cat([self.overheard(arm, attack, part) for part in parts]), self.images(*parts))
            for parts in (self._pair_parts(attack), ["dev"])
        )
        (kind, own), name = self.attacker(attack), self.attack_unit(arm.name, attack).name
        return Attempt(name, kind, attack, pairs, dev, self.images("pairs"), self.seed, own, self.study.published)

    def scorer(self) -> Scorer:
        """Scores against the test images, with the rank and the judge if the study has them."""
        embed = self.network("judge").embed if self.study.judge_epochs else None
        return Scorer(self.data.test.images, self.study.rank, embed)

    def probe_unit(self, arm: str | None, probe: str) -> Unit:
        """With no arm, the probe reads the true label alone."""
        inputs = [self.messages_unit(arm, part) for part in self.parts(arm)] if arm else []
        name = f"{probe} probe on {arm or 'FY'}"
        return self._unit(STATS, name, slug(name), self.data.test_labels_digest, inputs)

    def probes(self) -> list[tuple[str | None, str]]:
        probed: list[tuple[str | None, str]] = [(a, p) for a in self.arms if a in self.study.probes for p in PROBES]
        return [*probed, (None, "brightness")] if probed else []

    def trained_units(self) -> Iterator[tuple[Unit, float]]:
        """Every unit that takes training, with its rough cost in multiply-accumulates at the network's pace."""
        task, aux, test = (self.data.sizes[part] for part in ("task", "aux", "test"))
        yield from ((self.network_unit(name), 120e6 * task * epochs) for name, epochs in self.networks().items())
        outlines = [self.outline(arm, options) for arm in self.arms for options in self.candidates(arm)]
        learners = {self.weights_unit(outline).path: outline for outline in outlines if outline.trains}
        epochs = [arm.training.epochs for arm in learners.values()]
        for arm in learners.values():
            copies = sum(isinstance(part, Pretrained) for part in arm.learned.modules())
            client = 30e6 * max(epochs) / sum(epochs)  # one pass serves every arm that is still learning
            yield self.weights_unit(arm), (13e6 + 20e6 * copies + client) * task * arm.training.epochs
        scoring = test * (25e6 + 6e3 * test * self.study.rank + 60e6 * bool(self.study.judge_epochs))
        for name in self.arms:
            for attack in self.attacks(name):
                kind, pairs = (
                    self.attacker(attack)[0],
                    attack.pairs or aux * (1 + self.study.mirrors + attack.attacker.queries),
                )
                seen = pairs * epochs_of(kind, attack, pairs, self.study.published)
                yield self.attack_unit(name, attack), 4 * kind.cost_at(self.bits(name)) * seen + scoring
        yield from ((self.probe_unit(*probe), 30e6 * aux) for probe in self.probes())
