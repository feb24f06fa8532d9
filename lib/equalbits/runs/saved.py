"""What the earlier notebooks of a seed have made, as models and messages again."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from equalbits import wire
from equalbits.attackers.attack import Attack, Pairs
from equalbits.attackers.scores import Scorer
from equalbits.codecs.arms import Arm
from equalbits.codecs.base import restore
from equalbits.models import SplitModel
from equalbits.runs.cache import Cache
from equalbits.store import Arrays
from equalbits.study.settings import AttackSettings
from equalbits.train.device import resident


class Saved:
    def __init__(self, cache: Cache) -> None:
        self.cache, self.plan = cache, cache.plan
        self.network, self.arm = functools.cache(self._network), functools.cache(self._arm)
        self.images = functools.cache(self._images)

    def _network(self, name: str = "network") -> SplitModel:
        """A trained network, frozen and in eval mode."""
        restore(network := self.plan.network(name), self.cache.network(name).load())
        return network.eval().requires_grad_(False)

    def _arm(self, name: str) -> Arm:
        """The chosen candidate as it was fitted, behind the trained client."""
        unit = self.cache.codec(name)
        arm = self.plan.arm(name, unit.info["options"], self.network())
        restore(arm.whole, unit.load())
        return arm

    def _images(self, *sets: str) -> Tensor:
        """Put on the device once for all the arms."""
        return resident(np.concatenate([self.plan.data.images(name) for name in sets]))

    def weights(self, arm: Arm) -> tuple[Arrays | None, dict[str, Any]]:
        """What a candidate learned, if it trains, and what is known of that training."""
        return (self.cache.weights(arm).load(), self.cache.weights(arm).info) if arm.trains else (None, {})

    def messages(self, arm: str, images: str) -> wire.Messages:
        unit = self.cache.messages(arm, images)
        return wire.Messages(widths=self.arm(arm).codec.widths, count=unit.info["count"], **unit.load())

    def received(self, arm: str, images: str) -> Tensor:
        return self.arm(arm).received(self.messages(arm, images))

    def overheard(self, attack: AttackSettings, *sets: str) -> Tensor:
        """Some messages as an attacker reads them: decoded, or else as their bits."""
        raw = self.plan.attacker(attack)[0].reads_bits
        parts = [resident(self.messages(attack.arm, s).bits()) if raw else self.received(attack.arm, s) for s in sets]
        return torch.cat(parts) if parts[1:] else parts[0]

    def attack(self, settings: AttackSettings, trained: bool = False) -> Attack:
        """An attacker with its training pairs and its dev pairs."""
        pairs, dev = (
            Pairs(self.overheard(settings, *sets), self.images(*sets)) for sets in (settings.image_sets, ["dev"])
        )
        kind, own = self.plan.attacker(settings)
        images, encoder = self.images("pairs"), self.arm(settings.arm).encoder
        attack = Attack(settings.title, kind, settings, pairs, dev, images, self.plan.seed, own, encoder)
        if trained:
            unit = self.cache.attacker(settings)
            restore(attack.model, unit.load())
            attack.history = unit.info["history"]
        return attack

    def answers(self, arm: str) -> tuple[Arrays, float]:
        """The server's logits and predictions on dev and test, and its temperature."""
        return self.cache.logits(arm).load(), self.cache.logits(arm).info["temperature"]

    def scores(self, attack: AttackSettings) -> Arrays:
        """An attack's scores on test. Controls, repeats and curves keep only PSNR and SSIM."""
        found = self.cache.scores(attack).load()
        wanted = found.keys() - {"panel", "dev_psnr"} if attack.role == "attack" else {"psnr", "ssim"}
        return {name: found[name] for name in sorted(wanted)}

    def scorer(self) -> Scorer:
        """Scores against the test images, with the rank and the judge if the study has them."""
        study = self.plan.study
        judge = self.plan.server(study.judge) if study.judge else self.network("judge") if study.judge_epochs else None
        return Scorer(self.plan.data.test.images, study.rank, judge.embed if judge else None)

    def identities(self, arm: str) -> np.ndarray:
        """A number for each test image, the same where the messages are."""
        return wire.identities(self.messages(arm, "test").bits())

    def deterministic(self, arm: str) -> bool:
        """Whether a second encoding of the test images, if one was made, gave the same bytes."""
        sets = {"test", "test-again"} & {*self.plan.image_sets(arm)}
        return len({self.cache.messages(arm, images).info["sent"] for images in sets}) == 1
