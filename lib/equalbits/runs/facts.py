"""What is known of a seed besides its scores: formats, choices, dev figures, and what the checks rest on."""

from typing import Any

import numpy as np

from equalbits import intervals, wire
from equalbits.analysis import checks
from equalbits.attackers import ceilings
from equalbits.attackers.floors import floor
from equalbits.attackers.scores import Scores, psnr
from equalbits.runs.costs import trainings
from equalbits.runs.saved import Saved


def _of_arm(saved: Saved, arm: str, references: dict[str, Scores | None]) -> dict[str, Any]:
    """`references` are the dev scores that the checks hold attackers against, by role."""
    plan, cache, attacks = saved.plan, saved.cache, {}
    codec, served = cache.codec(arm).info, cache.logits(arm).info
    sent = {images: cache.messages(arm, images).info for images in plan.image_sets(arm)}
    for attack in plan.attacks(arm):
        unit = cache.scores(attack)
        attacks[attack.name] = {"role": attack.role, "pairs": unit.info["pairs"], "dev_psnr": unit.info["dev_psnr"]}
        if (reference := references.get(attack.role)) is not None:
            gaps = intervals.by_group(unit.load()["dev_psnr"] - reference, plan.data.dev.groups)
            attacks[attack.name]["chance"] = checks.chance(gaps)
    own_client = plan.study.arms[arm].training.end_to_end
    return {
        **{key: codec[key] for key in ("options", "bits", "client_macs", "server_macs", "candidates", "dev_accuracy")},
        "client_ms": codec["client_ms"],
        "ceiling": ceilings.of_images(saved.identities(arm), plan.data.test.images)
        if saved.deterministic(arm)
        else None,
        **{key: served[key] for key in ("temperature", "distinct", "linkage", "mean_bits")},
        "client_frozen": codec["client_frozen"] if own_client else cache.network().info["client"],
        "client_later": sorted(
            {codec["client_frozen"], *codec["client_trained"], *(s["client"] for s in sent.values())}
        ),
        "wire": {name: {"count": s["count"], "sent": s["sent"]} | served["wire"][name] for name, s in sent.items()},
        "attacks": attacks,
    }


def _closed_form(saved: Saved, targets: np.ndarray) -> Scores | None:
    """Each dev image's PSNR under the mean target for each message of the label arm, which is a perfect decoder's."""
    plan, arm = saved.plan, saved.plan.study.label_arm
    if arm not in plan.arms or not plan.attacks(arm):
        return None
    groups = wire.identities(np.concatenate([saved.messages(arm, images).bits() for images in ("pairs", "dev")]))
    return psnr(floor(targets, groups[: len(targets)], groups[len(targets) :]), plan.data.dev.images)


def of_seed(saved: Saved, test_labels: np.ndarray, secrets: dict[str, Any]) -> dict[str, Any]:
    plan, data, targets = saved.plan, saved.plan.data, saved.plan.data.images("pairs")
    assert data.dev.labels is not None
    histories = {unit.name: unit.info["history"] if unit.ready else None for unit, _ in trainings(saved.cache)}
    blind = psnr(floor(targets, 0 * data.pair_labels, 0 * data.dev.labels), data.dev.images)
    closed = {plan.study.label_arm: _closed_form(saved, targets)}
    return {
        "seed": plan.seed,
        "commonest_class": np.bincount(test_labels).max() / len(test_labels),
        "device": " and ".join(dict.fromkeys(history["device"] for history in histories.values() if history)),
        "data": {"sizes": data.sizes, "classes": data.classes, "notes": data.notes, "digest": data.digest},
        "dev": {
            "network_accuracy": saved.cache.network().info["dev_accuracy"],
            "commonest_class": np.bincount(data.dev.labels).max() / data.sizes["dev"],
            "F0": blind.mean(),
            "closed_form": next((scores.mean() for scores in closed.values() if scores is not None), None),
        },
        "arms": {arm: _of_arm(saved, arm, {"shuffled": blind, "attack": closed.get(arm)}) for arm in plan.arms},
        "secrets": secrets,
        "units": {name: h and {key: h[key] for key in ("loss", "seconds")} for name, h in histories.items()},
    }
