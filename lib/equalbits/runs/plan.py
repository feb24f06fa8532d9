"""What one seed consists of: its data, networks, arms, messages, attacks and probes. Nothing here is trained."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from equalbits import attackers, codecs
from equalbits.codecs.arms import Arm
from equalbits.datasets.secrets import Secret
from equalbits.datasets.splits import Data
from equalbits.files import Refusal, digest
from equalbits.models import SplitModel, accelerate, pretrained, published
from equalbits.runs.run import Run
from equalbits.study.plugins import OwnCode, blamed, resolve
from equalbits.study.settings import AttackSettings
from equalbits.train import device

PROBES = ("flip", "brightness", "membership")
Options = dict[str, Any]


class Plan:
    """`chosen` gives the options that an arm ended with in a seed, on which later arms and seeds depend."""

    def __init__(self, run: Run, seed: int | None, chosen: Callable[[str, int], Options]) -> None:
        self.run, self.study, self._chosen = run, run.study, chosen
        self.seed = self.study.seeds[0] if seed is None else seed
        unlisted = self.study.preregistration and self.seed not in self.study.seeds
        if type(self.seed) is not int or self.seed < 0 or unlisted:
            raise Refusal(f"{seed!r} is not a seed of {self.study.name}. Use one of {self.study.seeds}.")
        self.arms = self.study.primary if run.record else self.study.arms_of(self.seed)
        self.codec, self._outlines = functools.cache(self._codec), dict[str, Arm]()
        self.server, self.secret = functools.cache(self._server), functools.cache(self._secret)

    @property
    def data(self) -> Data:
        return self.run.data(self.study.split_seed(self.seed))

    def pretrained(self, name: str = "network") -> str | None:
        """The model that a network starts from. A judge starts from none, so that no codec has seen its features."""
        return self.study.network.model if name == "network" else None

    def network(self, name: str = "network") -> SplitModel:
        """A new network, on the device."""
        settings, classes, size = self.study.network, len(self.data.classes), self.data.size
        if model := self.pretrained(name):
            return device.place(pretrained.network(model, str(settings.cut), classes, size))
        cut = 2 if settings.model else int(settings.cut)
        return accelerate(device.place(published.network(classes, cut, settings.residual, size)))

    @functools.cached_property
    def untrained(self) -> SplitModel:
        return self.network().eval().requires_grad_(False)

    def _codec(self, arm: str) -> tuple[type[codecs.Codec], OwnCode | None]:
        with blamed(f"Arm {arm}"):
            return resolve(self.study.arms[arm].codec, codecs.Codec, codecs.BUILT_IN)

    def server_of(self, arm: str) -> str | None:
        """The model that reads an arm's pictures, if that is not the network."""
        named, pictures = self.study.arms[arm].server, self.codec(arm)[0].sends_pictures
        if named and not pictures:
            raise Refusal(f"arms.{arm}.server: only an arm that sends pictures has a server model; remove it.")
        return named or self.study.server if pictures else None

    def _server(self, model: str) -> SplitModel:
        size = tuple(round(side * self.study.server_size / min(self.data.size)) for side in self.data.size)
        return device.place(pretrained.network(model, None, len(self.data.classes), size)).eval().requires_grad_(False)

    def _secret(self, name: str) -> Secret:
        return self.data.secret(name, self.study.secrets[name])

    def secret_values(self, name: str | None, split: str) -> np.ndarray | None:
        return None if name is None else self.secret(name).values(self.data.columns[split][name].tolist())

    def readings(self) -> list[tuple[str | None, str]]:
        """Each arm with each secret to read from it. With no arm, the probes have the true label alone."""
        return [(arm, secret) for secret in self.study.secrets for arm in (None, *self.arms)]

    def rounds(self) -> list[list[str]]:
        """The arms in the order that they can be fitted. One that is `like` another waits for that one's choice."""
        return [[arm for arm in self.arms if bool(self.study.arms[arm].like) == waits] for waits in (False, True)]

    def candidates(self, arm: str) -> list[Options]:
        """The options to try. Later seeds take the first seed's choice, and `like` takes another arm's."""
        settings, first = self.study.arms[arm], self.study.seeds[0]
        if len(settings.candidates) > 1 and self.seed != first:
            return [self._chosen(arm, first)]
        inherited = self._chosen(settings.like, self.seed) if settings.like else {}
        return [inherited | settings.options | candidate for candidate in settings.candidates]

    def arm(self, name: str, options: Options, network: SplitModel) -> Arm:
        """One candidate, with its first weights."""
        settings, (kind, own) = self.study.arms[name], self.codec(name)
        setup = codecs.Setup(network, settings.cap, self.server(model) if (model := self.server_of(name)) else None)
        return Arm(name, kind, options, setup, settings.training, self.seed, own, self.study.published)

    def outline(self, name: str, options: Options) -> Arm:
        """An arm behind an untrained client, which is enough to know its bits and what it would train."""
        if (key := digest(name, options)) not in self._outlines:
            self._outlines[key] = self.arm(name, options, self.untrained)
        return self._outlines[key]

    def bits(self, arm: str) -> int:
        return self.outline(arm, self._chosen(arm, self.seed)).bits

    def attacks(self, *arms: str) -> list[AttackSettings]:
        """The attacks on some arms, or on all."""
        formats = ((arm, self.bits(arm), self.codec(arm)[0].sends_pictures) for arm in arms or self.arms)
        return [attack for each in formats for attack in self.study.attacks(self.seed, *each)]

    def attacker(self, attack: AttackSettings) -> tuple[type[attackers.Attacker], OwnCode | None]:
        with blamed(f"Attacker {attack.name}"):
            return resolve(attack.attacker.model, attackers.Attacker, attackers.BUILT_IN)

    def image_sets(self, arm: str) -> list[str]:
        """The sets of images whose messages this arm must send."""
        sets = ["dev", "test", *(name for attack in self.attacks(arm) for name in attack.image_sets)]
        sets += ["pairs"] if self.study.secrets else []
        if arm in self.study.probes:
            sets += ["pairs", "dev-mirrored", "test-mirrored", "members"] + ["aux-mirrored"] * (not self.study.mirrors)
        if self.codec(arm)[1] and not self.study.published:  # a user's codec may draw at random
            sets.append("test-again")
        return list(dict.fromkeys(sets))

    def probes(self) -> list[tuple[str | None, str]]:
        """Each arm to probe, and for what. With no arm, the probe reads the true label alone."""
        probed: list[tuple[str | None, str]] = [(a, p) for a in self.arms if a in self.study.probes for p in PROBES]
        return [*probed, (None, "brightness")] if probed else []
