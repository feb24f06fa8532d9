"""From a seed's units and the test labels to per-image scores and facts, which are all that later analysis reads."""

from typing import Any

import numpy as np

from equalbits import checks, intervals, scores, wire
from equalbits.calibration import nll
from equalbits.plan import Plan


def _targets(plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    assert plan.data.aux.labels is not None
    return plan.data.images("pairs"), np.tile(plan.data.aux.labels, 1 + plan.data.mirrors)


def per_image(plan: Plan, test_labels: np.ndarray) -> dict[str, np.ndarray]:
    """A seed's table of scores. docs/record.md lists its keys."""
    table: dict[str, np.ndarray] = {}
    for arm in plan.arms:
        unit = plan.logits_unit(arm)
        served = unit.load()
        table[f"{arm}/correct"] = served["predictions"] == test_labels
        table[f"{arm}/nll"] = nll(served["logits"], test_labels, unit.info["temperature"])
        for attack in plan.attacks(arm):
            scored = plan.attack_unit(arm, attack).load()
            wanted = scored.keys() - {"panel", "dev_psnr"} if attack.role == "attack" else {"psnr", "ssim"}
            table |= {f"{arm}/{attack.name}/{score}": scored[score] for score in sorted(wanted)}
    score, own = plan.scorer(), _targets(plan)
    for log in sorted({False} | {attacker.loss == "log-mse" for attacker in plan.study.attackers.values()}):
        for name, images in scores.floors(*own, test_labels, log).items():
            table |= {f"{name}/floor/{key}": values for key, values in score(images).items()}
    if plan.data.test.groups is not None:
        table["groups"] = plan.data.test.groups
    for probed, probe in plan.probes():
        table[f"{probed or 'FY'}/{probe}"] = plan.probe_unit(probed, probe).load()["scores"]
    return {key: values if values.dtype == bool else values.astype(np.float32) for key, values in table.items()}


def _arm_facts(plan: Plan, arm: str, reference: dict[str, np.ndarray | None]) -> dict[str, Any]:
    codec, served = plan.codec_unit(arm).info, plan.logits_unit(arm).info
    sent = {part: plan.messages_unit(arm, part).info for part in plan.parts(arm)}
    own_client = plan.study.arms[arm].training.end_to_end
    attacks = {}
    for attack in plan.attacks(arm):
        unit = plan.attack_unit(arm, attack)
        attacks[attack.name] = {"role": attack.role, "pairs": unit.info["pairs"], "dev_psnr": unit.info["dev_psnr"]}
        if (floor := reference.get(attack.role)) is not None:
            attacks[attack.name]["chance"] = checks.chance(
                intervals.by_group(unit.load()["dev_psnr"] - floor, plan.data.dev.groups)
            )
    return {key: codec[key] for key in ("options", "bits", "client_macs", "server_macs", "candidates")} | {
        "temperature": served["temperature"],
        "distinct": served["distinct"],
        "linkage": served["linkage"],
        "dev_accuracy": codec["dev_accuracy"],
        "client_frozen": codec["client_frozen"] if own_client else plan.network_unit().info["client"],
        "client_later": sorted(
            {codec["client_frozen"], *codec["client_trained"], *(s["client"] for s in sent.values())}
        ),
        "wire": {part: {"count": s["count"], "sent": s["sent"]} | served["wire"][part] for part, s in sent.items()},
        "attacks": attacks,
    }


def _closed_form(plan: Plan, targets: np.ndarray) -> np.ndarray | None:
    """Each dev image's PSNR under the mean target for each message of the label arm, which is a perfect decoder's."""
    if plan.study.label_arm not in plan.arms or not plan.attacks(plan.study.label_arm):
        return None
    arm = plan.fitted(plan.study.label_arm)
    groups = wire.identities(np.concatenate([plan.messages(arm, part).bits() for part in ("pairs", "dev")]))
    known, asked = np.split(groups, [len(targets)])
    return scores.psnr(scores.floor(targets, known, asked), plan.data.dev.images)


def facts(plan: Plan, test_labels: np.ndarray) -> dict[str, Any]:
    """What is known of a seed besides its scores: formats, choices, dev figures, and what the checks rest on."""
    data, network, (targets, labels) = plan.data, plan.network_unit().info, _targets(plan)
    assert data.dev.labels is not None
    histories = {unit.name: unit.info["history"] if unit.ready else None for unit, _ in plan.trained_units()}
    no_message = scores.psnr(scores.floor(targets, 0 * labels, 0 * data.dev.labels), data.dev.images)
    closed_form, label_arm = _closed_form(plan, targets), plan.study.label_arm
    return {
        "seed": plan.seed,
        "commonest_class": np.bincount(test_labels).max() / len(test_labels),
        "device": " and ".join(dict.fromkeys(history["device"] for history in histories.values() if history)),
        "data": {"sizes": data.sizes, "classes": data.classes, "notes": data.notes, "digest": data.digest},
        "dev": {
            "network_accuracy": network["dev_accuracy"],
            "commonest_class": np.bincount(data.dev.labels).max() / data.sizes["dev"],
            "F0": no_message.mean(),
            "closed_form": None if closed_form is None else closed_form.mean(),
        },
        "arms": {
            arm: _arm_facts(plan, arm, {"shuffled": no_message, "attack": closed_form if arm == label_arm else None})
            for arm in plan.arms
        },
        "units": {
            name: history and {key: history[key] for key in ("loss", "seconds")} for name, history in histories.items()
        },
    }
