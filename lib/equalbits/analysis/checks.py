"""Checks V1 to V7, each on the facts of every seed. One failure voids the verdict."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from equalbits.study import Study

TOLERANCE, BROKEN, ROUNDING = 0.2, 1.0, 0.01  # dB
FAILED = "{} drew over 1 dB worse than the mean image does. It has failed, and its PSNR says nothing about leakage."
Facts = list[dict[str, Any]]
Result = tuple[bool | None, str]  # None if the study has nothing to run the check on


def chance(differences: np.ndarray) -> float:
    """How far the mean of these differences may stray on so many images, in all but one case of a thousand."""
    if (count := len(differences)) < 2:
        return BROKEN
    return float(stdtrit(count - 1, 0.999) * differences.std(ddof=1) / math.sqrt(count))


def _limit(attack: dict[str, Any], study: Study) -> float:
    return TOLERANCE + (0 if study.published else attack["chance"])


def _advised(passed: bool, detail: str, advice: str) -> Result:
    return passed, detail if passed else f"{detail}. {advice}"


def decoders_learn(facts: Facts, study: Study) -> Result:
    """V1: a decoder on the label alone comes near the closed form."""
    shortfalls = [
        (seed["dev"]["closed_form"] - attack["dev_psnr"], _limit(attack, study), name)
        for seed in facts
        if seed["dev"]["closed_form"] is not None
        for name, attack in seed["arms"][study.label_arm]["attacks"].items()
        if attack["role"] == "attack"
    ]
    if not shortfalls:
        return None, f"no attacked arm is called {study.label_arm}; add one to have the attackers checked"
    gap, limit, name = max(shortfalls, key=lambda each: each[0] - each[1])
    detail = f"{name} is at worst {gap:.3f} dB below the closed form; the limit is {limit:.3g}"
    return _advised(gap <= limit, detail, "Give it more epochs or images, or look for a fault in it")


def shuffled_pairs_teach_nothing(facts: Facts, study: Study) -> Result:
    """V2: a decoder trained on shuffled pairs does no better than the mean image."""
    gains = [
        (attack["dev_psnr"] - seed["dev"]["F0"], _limit(attack, study))
        for seed in facts
        for arm in seed["arms"].values()
        for attack in arm["attacks"].values()
        if attack["role"] == "shuffled"
    ]
    if not gains:
        return False, "the shuffled controls are missing"
    gain, limit = max(gains, key=lambda each: each[0] - each[1])
    detail = f"the controls are at most {gain:+.3f} dB from F0; the limit is +{limit:.3g}"
    return _advised(gain <= limit, detail, "Look for a way by which the attacker sees the images that it is asked for")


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
    streams = [(name, s["count"] * arm["bits"], s) for name, arm in _all_arms(facts) for s in arm["wire"].values()]
    wrong = [
        name
        for name, most, s in streams
        if s["sent"] != s["received"] or s["bytes"] != -(-min(most, s.get("bits", most)) // 8)
    ]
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
    guessing, needed = max(seed["dev"]["commonest_class"] for seed in facts), study.min_dev_accuracy
    bar = f"beat the commonest class, {guessing:.4f}" if needed is None else f"reach {needed}"
    detail = f"its dev accuracy is at worst {lowest:.4f}, and must {bar}"
    passed = lowest > guessing if needed is None else lowest >= needed
    return _advised(passed, detail, "Give the network more epochs or images, or set min_dev_accuracy")


def ceilings_hold(arms: pd.DataFrame, secrets: pd.DataFrame) -> Result:
    """V7: no attacker or probe does better than a ceiling allows."""
    drawn = arms.dropna(subset=["ceiling", "pooled_psnr"])
    read = secrets.dropna(subset="ceiling") if len(secrets) else secrets
    above = [
        f"{r['attacker']} on {r['arm']}" for r in drawn.to_dict("records") if r["pooled_psnr"] > r["ceiling"] + ROUNDING
    ]
    above += [f"{r['secret']} from {r['arm']}" for r in read.to_dict("records") if r["accuracy"] > r["ceiling"] + 1e-9]
    if drawn.empty and read.empty:
        return None, "nearly all messages of every arm differ, so there is no ceiling"
    problem = "these must have seen more than the message"
    return _unless(sorted(set(above)), problem, f"{len(drawn) + len(read)} results lie at or below their ceilings")


def failed_attacks(arms: list[str]) -> list[str]:
    why = "the messages are long and nearly all differ, and next to nothing was redrawn from them"
    return [f"On {arm}, the attack failed: {why}. That does not show that they are safe." for arm in arms]


def failed_attackers(facts: Facts) -> list[str]:
    """A sentence for each attacker that does far worse than the mean image, which is its own fault and no privacy."""
    failed = {
        name
        for seed in facts
        for arm in seed["arms"].values()
        for name, attack in arm["attacks"].items()
        if attack["role"] == "attack" and attack["dev_psnr"] < seed["dev"]["F0"] - BROKEN
    }
    return [FAILED.format(name) for name in sorted(failed)]


def commonest(facts: Facts) -> list[str]:
    """What accuracy takes no message at all."""
    share = facts[0].get("commonest_class")
    return [f"Always answering the commonest class is right on {share:.1%} of the test images."] if share else []


def guessing(facts: Facts) -> list[str]:
    """A sentence for each arm that does no better than that."""
    idle = {
        name: None
        for seed in facts
        for name, arm in seed["arms"].items()
        if arm.get("dev_accuracy", 1) <= seed["dev"]["commonest_class"]
    }
    return [f"{name} did not learn: in some seed, it does no better on dev than the commonest class." for name in idle]


def warnings(facts: Facts, checked: pd.DataFrame, failed: list[str]) -> list[str]:
    """All that a reader must know before trusting a figure. `failed` are the arms on which the attack failed."""
    said = [f"Check {row.check} failed: {row.detail}." for row in checked.query("result == 'failed'").itertuples()]
    return [*said, *guessing(facts), *failed_attackers(facts), *failed_attacks(failed)]


CHECKS = decoders_learn, shuffled_pairs_teach_nothing, client_stays_frozen, wire_is_exact, units_finish, network_learns


def table(facts: Facts, study: Study, arms: pd.DataFrame, secrets: pd.DataFrame) -> pd.DataFrame:
    rows, results = [], [(check.__doc__, check(facts, study)) for check in CHECKS]
    results += [(ceilings_hold.__doc__, ceilings_hold(arms, secrets))] if "ceiling" in arms else []
    for heading, (passed, detail) in results:
        name, claim = str(heading).rstrip(".").split(": ")
        rows.append([name, claim, {True: "passed", False: "failed", None: "not run"}[passed], detail])
    return pd.DataFrame(rows, columns=["check", "claim", "result", "detail"])
