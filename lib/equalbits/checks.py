"""Checks V1 to V6, each on the facts of every seed. One failure voids the verdict."""

import math
from typing import Any

import pandas as pd

from equalbits.study import Study

TOLERANCE = 0.2  # dB
Facts = list[dict[str, Any]]
Result = tuple[bool | None, str]  # None if the study has nothing to run the check on


def decoders_learn(facts: Facts, study: Study) -> Result:
    """V1: a decoder on the label alone comes near the closed form."""
    shortfalls = [
        seed["dev"]["closed_form"] - attack["dev_psnr"]
        for seed in facts
        if seed["dev"]["closed_form"] is not None
        for attack in seed["arms"][study.label_arm]["attacks"].values()
        if attack["role"] == "attack"
    ]
    if not shortfalls:
        return None, f"no attacked arm called {study.label_arm}"
    return max(shortfalls) <= TOLERANCE, f"at worst {max(shortfalls):.3f} dB below the closed form; limit {TOLERANCE}"


def shuffled_pairs_teach_nothing(facts: Facts, study: Study) -> Result:
    """V2: a decoder trained on shuffled pairs does no better than the mean image."""
    gains = [
        attack["dev_psnr"] - seed["dev"]["F0"]
        for seed in facts
        for arm in seed["arms"].values()
        for attack in arm["attacks"].values()
        if attack["role"] == "shuffled"
    ]
    if not gains:
        return False, "the shuffled controls are missing"
    return max(gains) <= TOLERANCE, f"at most {max(gains):+.3f} dB from F0; limit +{TOLERANCE}"


def _all_arms(facts: Facts) -> list[tuple[str, dict[str, Any]]]:
    return [(f"{name} in seed {seed['seed']}", arm) for seed in facts for name, arm in seed["arms"].items()]


def _unless(faults: list[str], problem: str, fine: str) -> Result:
    return (False, f"{problem}: {', '.join(faults)}") if faults else (True, fine)


def client_stays_frozen(facts: Facts, study: Study) -> Result:
    """V3: the client's weights and buffers never change after it is frozen."""
    changed = [name for name, arm in _all_arms(facts) if arm["client_later"] != [arm["client_frozen"]]]
    return _unless(changed, "the client changed", "the same hash after training, fitting and encoding")


def wire_is_exact(facts: Facts, study: Study) -> Result:
    """V4: the wire loses nothing and carries exactly the bits claimed."""
    streams = [(name, arm["bits"], stream) for name, arm in _all_arms(facts) for stream in arm["wire"].values()]
    wrong = [n for n, bits, s in streams if s["sent"] != s["received"] or s["bytes"] != -(-s["count"] * bits // 8)]
    return _unless(sorted(set(wrong)), "wrong fields or length", f"{len(streams)} streams unpacked to what was encoded")


def units_finish(facts: Facts, study: Study) -> Result:
    """V5: every planned unit finished with finite losses."""
    units = [(f"{name} in seed {seed['seed']}", unit) for seed in facts for name, unit in seed["units"].items()]
    broken = [name for name, unit in units if not (unit and unit["loss"] and all(map(math.isfinite, unit["loss"])))]
    broken += [f"seed {seed}" for seed in study.seeds if seed not in [each["seed"] for each in facts]]
    return _unless(broken, "unfinished or not finite", f"{len(units)} units")


def network_learns(facts: Facts, study: Study) -> Result:
    """V6: the network is accurate enough on dev."""
    lowest = min(seed["dev"]["network_accuracy"] for seed in facts)
    if study.min_dev_accuracy is None:
        guessing = max(seed["dev"]["commonest_class"] for seed in facts)
        return lowest > guessing, f"lowest {lowest:.4f}; must beat the commonest class, {guessing:.4f}"
    return lowest >= study.min_dev_accuracy, f"lowest {lowest:.4f}; needs {study.min_dev_accuracy}"


CHECKS = decoders_learn, shuffled_pairs_teach_nothing, client_stays_frozen, wire_is_exact, units_finish, network_learns


def table(facts: Facts, study: Study) -> pd.DataFrame:
    rows = []
    for check in CHECKS:
        (passed, detail), (name, claim) = check(facts, study), str(check.__doc__).rstrip(".").split(": ")
        rows.append([name, claim, {True: "passed", False: "failed", None: "not run"}[passed], detail])
    return pd.DataFrame(rows, columns=["check", "claim", "result", "detail"])
