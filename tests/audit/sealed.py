"""Audit the record of any study that pools no other: `python tests/audit/sealed.py RECORD_FOLDER`.

Checks SHA256SUMS, then recomputes every table and the verdict from the per-image scores and the facts. It follows the
published protocol, docs/record.md and docs/statistics.md, and shares no code with the package or the other audit.
"""

import csv
import hashlib
import json
import math
import sys
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

Row = dict[str, Any]

RELATIVE = 1e-9  # ten significant digits round by at most 5e-10 of the value
ABSOLUTE = 1e-10  # a bound near zero still carries the error of its t quantile
PROSE = {"claim", "detail", "sentence", "caveat"}
CLUTTER = {".DS_Store", ".ipynb_checkpoints", "__pycache__"}
CASES = {"A+L+": "S", "A+L=": "E", "A+L-": "X", "A-L+": "T", "A-L=": "A", "A-L-": "A"}


class Seed:
    """One seed's facts and per-image scores."""

    def __init__(self, record: Path, number: int) -> None:
        self.number = number
        self.facts = read_json(record / f"scores/seed-{number}.json")
        self.arms: dict[str, Row] = self.facts["arms"]
        self.images: int = self.facts["data"]["sizes"]["test"]
        self.scores = read_scores(record / f"scores/seed-{number}.npz")
        self.has_ceilings = "secrets" in self.facts  # and with them pooled PSNR, the tail, failed attacks and V7

    def score(self, *names: str) -> np.ndarray:
        key = "/".join(names)
        if key not in self.scores:
            raise ValueError(f"seed {self.number} has no scores for {key}")
        if names[-1] != "membership" and self.scores[key].shape != (self.images,):
            raise ValueError(f"{key} in seed {self.number} does not have one value for each test image")
        return self.scores[key]

    def attacks(self, arm: str | None, role: str = "attack") -> dict[str, float]:
        """The dev PSNR of each attacker of the arm with that role."""
        attacks = self.arms[arm]["attacks"] if arm in self.arms else {}
        return {name: attack["dev_psnr"] for name, attack in attacks.items() if attack["role"] == role}

    def counted(self, arm: str, leakage: str) -> str | None:
        attacks = self.attacks(arm)
        rivals = [name for name in attacks if leakage not in attacks or name in (leakage, "Viewer")]
        return max(rivals, key=attacks.__getitem__, default=None)

    def attack_failed(self, arm: str, leakage: str) -> bool:
        facts, attacker = self.arms[arm], self.counted(arm, leakage)
        if attacker is None or facts["mean_bits"] <= 64 or 10 * facts["distinct"] <= 9 * self.images:
            return False
        floor = max(self.score(name, "floor", "psnr").mean() for name in ("F0", "FY"))
        margin = 0.5 if facts["mean_bits"] < facts["bits"] else 0.1
        return bool(self.score(arm, attacker, "psnr").mean() < floor + margin)


@dataclass
class Difference:
    """Paired differences, seeds by images, and their bounds under each interval."""

    table: np.ndarray
    bounds: dict[str, list[float]] = field(default_factory=dict)

    @property
    def mean(self) -> float:
        return float(self.table.mean())

    @property
    def seeds(self) -> list[float]:
        return self.table.mean(axis=1).tolist()

    def under(self, interval: str) -> list[float]:
        return self.bounds[interval if len(self.table) > 1 else "images"]


Differences = dict[tuple[str, str], Difference]  # of one pair, by metric and attacker


def read_json(path: Path) -> Row:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None


def read_study(record: Path) -> Row:
    study = read_json(record / "study.json")
    if study.setdefault("format", 1) not in (1, 2):
        raise ValueError(f"format {study['format']!r} is neither 1 nor 2")
    return study | {"protocol": "published"} if study["format"] == 1 else study


def read_scores(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as file:
            return {key: file[key].astype(np.float64) for key in file.files}
    except (EOFError, ValueError, zipfile.BadZipFile, zlib.error):
        raise ValueError(f"{path} is damaged") from None


# Means and checks


def redrawn(study: Row, seed: Seed, arm: str, attacker: str, role: str) -> Row:
    psnr = seed.score(arm, attacker, "psnr")
    error, floor_error = (np.mean(10 ** (-values / 10)) for values in (psnr, seed.score("F0", "floor", "psnr")))
    row = {"attacker": attacker, "role": role, "psnr": psnr.mean(), "ssim": seed.score(arm, attacker, "ssim").mean()}
    row |= {"excess": psnr.mean() - seed.score("FY", "floor", "psnr").mean(), "explained": 1 - error / floor_error}
    if seed.has_ceilings:
        row |= {"pooled_psnr": -10 * np.log10(error), "tail": np.mean(psnr - seed.score("FY", "floor", "psnr") > 2)}
    if role in ("attack", "floor") and study["rank"]:
        rank = seed.score(arm, attacker, "rank")
        row |= {"median_rank": np.median(rank), "ranked_first": np.mean(rank == 1)}
    if role in ("attack", "floor") and (study.get("judge") or study["judge_epochs"]):
        row["feature_distance"] = seed.score(arm, attacker, "feature_distance").mean()
    return row


def arm_rows(study: Row, seed: Seed) -> Iterator[Row]:
    for arm, facts in seed.arms.items():
        linkage = facts["distinct"] / seed.images if study["format"] == 1 else facts["linkage"]
        row = {"seed": seed.number, "arm": arm, "format": facts["options"], "linkage": linkage}
        row |= {"accuracy": seed.score(arm, "correct").mean(), "nll": seed.score(arm, "nll").mean()}
        row |= {key: facts[key] for key in ("bits", "temperature", "client_macs", "server_macs")}
        row |= {key: facts[key] for key in ("mean_bits", "client_ms") if key in facts}
        if seed.has_ceilings:
            row |= {"ceiling": facts["ceiling"], "attack_failed": int(seed.attack_failed(arm, study["leakage"]))}
        if not facts["attacks"]:
            yield row | {"attacker": "", "counted": True}
        for name, attack in facts["attacks"].items():
            known = {key: attack[key] for key in ("pairs", "dev_psnr")}
            counted = name == seed.counted(arm, study["leakage"])
            yield row | known | {"counted": counted} | redrawn(study, seed, arm, name, attack["role"])
    label_bits = (len(seed.facts["data"]["classes"]) - 1).bit_length()
    floors = {"F0": 0, "FY": label_bits}
    if any(attacker["loss"] == "log-mse" for attacker in study["attackers"].values()):
        floors |= {"F0-log": 0, "FY-log": label_bits}
    for floor, bits in floors.items():
        row = {"seed": seed.number, "arm": floor, "bits": bits, "counted": True}
        yield row | redrawn(study, seed, floor, "floor", "floor")


def mean_ceiling(rows: list[Row]) -> float | None:
    ceilings = [row.get("ceiling") for row in rows]
    return None if None in ceilings else float(np.mean(ceilings))


def summary_rows(arms: list[Row]) -> Iterator[Row]:
    for arm in dict.fromkeys(row["arm"] for row in arms):
        rows = [row for row in arms if row["arm"] == arm and row["counted"]]
        attackers = dict.fromkeys(row["attacker"] for row in rows if row["attacker"])
        columns = {key for row in rows for key, value in row.items() if value is not None}
        columns -= {"seed", "arm", "attacker", "role", "counted", "format"}
        means = {key: np.mean([row[key] for row in rows if row.get(key) is not None]) for key in columns}
        means["ceiling"] = mean_ceiling(rows)
        yield {"arm": arm, "attacker": ", ".join(attackers), "seed_count": len(rows)} | means


def probe_rows(study: Row, seed: Seed) -> Iterator[Row]:
    for arm in (arm for arm in study["probes"] if arm in seed.arms):
        members, others = np.split(seed.score(arm, "membership"), 2)
        beaten = [np.searchsorted(np.sort(others), members, side) for side in ("left", "right")]  # ties count half
        yield {
            "seed": seed.number,
            "arm": arm,
            "flip": seed.score(arm, "flip").mean(),
            "brightness": seed.score(arm, "brightness").mean() - seed.score("FY", "brightness").mean(),
            "membership": np.mean(beaten) / len(others),
        }


def finished(unit: Row | None) -> bool:
    losses = (unit or {}).get("loss")
    return losses is not None and all(loss is not None and math.isfinite(loss) for loss in losses)


def limited(study: Row, seed: Seed, arm: str, role: str) -> Iterator[tuple[float, float]]:
    """The dev PSNR of each attacker of the arm with that role, and its limit in V1 or V2."""
    for name, psnr in seed.attacks(arm, role).items():
        yield psnr, 0.2 if study["protocol"] == "published" else 0.2 + seed.arms[arm]["attacks"][name]["chance"]


def lossless(stream: Row, longest: int) -> bool:
    bits = min(stream["count"] * longest, stream.get("bits", math.inf))
    return stream["sent"] == stream["received"] and stream["bytes"] == (bits + 7) // 8


def under_ceilings(rows: list[Row], column: str, slack: float) -> list[bool]:
    return [row[column] <= row["ceiling"] + slack for row in rows if column in row and row.get("ceiling") is not None]


def check_rows(study: Row, seeds: list[Seed], results: list[Row], secrets: list[Row]) -> list[Row]:
    arms = [facts for seed in seeds for facts in seed.arms.values()]
    label, shuffled = [], []
    for s in seeds:
        dev = s.facts["dev"]
        label += [dev["closed_form"] - p <= limit for p, limit in limited(study, s, study["label_arm"], "attack")]
        shuffled += [p - dev["F0"] <= limit for arm in s.arms for p, limit in limited(study, s, arm, "shuffled")]
    streams = [(stream, arm["bits"]) for arm in arms for stream in arm["wire"].values()]
    lowest = min(seed.facts["dev"]["network_accuracy"] for seed in seeds)
    commonest, needed = max(seed.facts["dev"]["commonest_class"] for seed in seeds), study["min_dev_accuracy"]
    holds = {
        "V1": all(label) if label else None,
        "V2": bool(shuffled) and all(shuffled),
        "V3": all(set(arm["client_later"]) == {arm["client_frozen"]} for arm in arms),
        "V4": all(lossless(stream, bits) for stream, bits in streams),
        "V5": len(seeds) == len(study["seeds"]) and all(finished(u) for s in seeds for u in s.facts["units"].values()),
        "V6": lowest > commonest if needed is None else lowest >= needed,
    }
    if any(seed.has_ceilings for seed in seeds):
        bounded = under_ceilings(results, "pooled_psnr", 0.01) + under_ceilings(secrets, "accuracy", 1e-9)
        holds["V7"] = all(bounded) if bounded else None
    words = {True: "passed", False: "failed", None: "not run"}
    return [{"check": check, "result": words[held]} for check, held in holds.items()]


# Differences and intervals


def differences(study: Row, seeds: list[Seed], first: str, second: str) -> Differences:
    found: dict[tuple[str, str], list[np.ndarray]] = {}
    for seed in (seed for seed in seeds if first in seed.arms and second in seed.arms):
        rows = {
            ("accuracy", ""): 100 * (seed.score(first, "correct") - seed.score(second, "correct")),
            ("nll", ""): seed.score(second, "nll") - seed.score(first, "nll"),
        }
        on_first, on_second = (seed.counted(arm, study["leakage"]) for arm in (first, second))
        if on_first and on_second:
            for metric, score in (("leak", "psnr"), ("ssim", "ssim")):
                rows[metric, "counted"] = seed.score(second, on_second, score) - seed.score(first, on_first, score)
        for name in (name for name in seed.attacks(first) if name in seed.attacks(second)):
            rows["leak", name] = seed.score(second, name, "psnr") - seed.score(first, name, "psnr")
        for key, row in rows.items():
            found.setdefault(key, []).append(row)
    return {key: Difference(np.array(rows)) for key, rows in found.items()}


@cache
def t_quantile(freedom: int) -> float:
    """Student's 0.975 quantile, by bisection on the finite series for P(|T| < √f tan θ)."""
    odd = freedom % 2
    powers = np.arange(odd, freedom - 1, 2)
    weights = np.cumprod(np.where(powers > 1, 1 - 1 / np.maximum(powers, 1), 1))
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        series = math.sin(angle) * np.sum(weights * math.cos(angle) ** powers)
        inside = (angle + series) * 2 / math.pi if odd else series
        low, high = (angle, high) if inside < 0.95 else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def t_intervals(table: np.ndarray) -> dict[str, list[float]]:
    """The `student` and `crossed` intervals, from the mean squares of a two-way layout."""
    k, n = table.shape
    centred = table - table.mean()
    seed_effect, image_effect = centred.mean(axis=1, keepdims=True), centred.mean(axis=0)
    of_seeds = np.sum(seed_effect**2) / (k * (k - 1))
    half = {"student": t_quantile(k - 1) * math.sqrt(of_seeds), "crossed": math.nan}
    if n > 1:
        noise = np.sum((centred - seed_effect - image_effect) ** 2) / ((k - 1) * (n - 1))
        total = of_seeds + max((k * np.sum(image_effect**2) / (n - 1) - noise) / (k * n), 0)
        share = (of_seeds / total) ** (2 - 1 / (k - 1)) if total > 0 else 0
        half["crossed"] = (t_quantile(n - 1) + share * (t_quantile(k - 1) - t_quantile(n - 1))) * math.sqrt(total)
    return {kind: [table.mean() - width, table.mean() + width] for kind, width in half.items()}


def tally(rng: np.random.Generator, size: int) -> np.ndarray:
    """How often each index occurs in each of 250 resamples."""
    return np.array([np.bincount(row, minlength=size) for row in rng.integers(0, size, size=(250, size))], dtype=float)


def percentiles(means: list[np.ndarray]) -> list[list[float]]:
    return np.quantile(np.concatenate(means), [0.025, 0.975], axis=0).T.tolist()


def shared_groups(seeds: list[Seed]) -> np.ndarray | None:
    groups = [seed.score("groups") if "groups" in seed.scores else None for seed in seeds]
    if not all(np.array_equal(each, groups[0]) for each in groups):
        raise ValueError("the seeds do not group the test images alike")
    return groups[0]


def by_group(table: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The seeds by groups table, in rising order of the groups' numbers."""
    index, means = np.unique(groups, return_inverse=True)[1], table.mean(axis=1, keepdims=True)
    sums = np.array([np.bincount(index, weights=row) for row in table - means])
    return means + sums * sums.shape[1] / len(groups)


def add_intervals(everything: list[Difference], groups: np.ndarray | None, widen: bool) -> None:
    """Fill in all bounds. Totals are divided last, so a bound on accuracy that lies on a margin is exact."""
    if groups is not None:  # only the bounds come from the grouped tables, whose rounding could move a mean off zero
        everything = [Difference(by_group(d.table, groups), d.bounds) for d in everything]
    counts, n = np.array([len(d.table) for d in everything]), everything[0].table.shape[1]
    rng, totals = np.random.default_rng(20261024), np.array([d.table.sum(axis=0) for d in everything])
    means = [tally(rng, n) @ totals.T / (counts * n) for _ in range(40)]
    for d, bounds in zip(everything, percentiles(means), strict=True):
        d.bounds["images"] = bounds
    for k in set(counts.tolist()) - {1}:
        group = [d for d in everything if len(d.table) == k]
        rng, stacked, means = np.random.default_rng(20261127), np.concatenate([d.table for d in group]), []
        for _ in range(40):
            seeds, images = tally(rng, k), tally(rng, n)
            means.append(np.einsum("rs,rds->rd", seeds, (images @ stacked.T).reshape(250, -1, k)) / (k * n))
        for d, bounds in zip(group, percentiles(means), strict=True):
            d.bounds |= {"two-level": bounds} | t_intervals(d.table)
            if widen:
                lows, highs = np.transpose([d.bounds["crossed"], d.bounds["images"]])
                d.bounds["crossed"] = [lows.min(), highs.max()]  # NaN stays NaN


def comparison_rows(pair: tuple[str, str], found: Differences) -> Iterator[Row]:
    for (metric, attacker), d in found.items():
        row = {"first": pair[0], "second": pair[1], "metric": metric, "attacker": attacker}
        for interval, (low, high) in d.bounds.items():
            yield row | {"interval": interval, "mean": d.mean, "low": low, "high": high, "seeds": d.seeds}


# Secrets


class Secret:
    """One secret in one seed, with each image's number for balanced accuracy under every arm and `FY`."""

    def __init__(self, seed: Seed, place: int, name: str) -> None:
        self.seed, self.name, self.facts = seed, name, seed.facts["secrets"][name]
        self.prefix = f"secrets/{place}/"
        self.values = self.array("values")
        if np.any(np.diff(self.values) < 0):
            raise ValueError(f"{self.prefix}values in seed {seed.number} is not sorted")
        if self.facts["arms"].keys() != seed.arms.keys():
            raise ValueError(f"the secret {name} in seed {seed.number} does not have that seed's arms")
        if (self.prefix + "groups" in seed.scores) != ("groups" in seed.scores):
            raise ValueError(f"seed {seed.number} has only one of groups and {self.prefix}groups")
        self.groups = self.array("groups") if "groups" in seed.scores else None
        self.chance = 1 / len(np.unique(self.values))
        self.numbers = {arm: self.balanced(self.array(f"{arm}/correct")) for arm in [*seed.arms, "FY"]}

    def array(self, name: str) -> np.ndarray:
        key, usable = self.prefix + name, self.seed.images - self.facts["empty"] - self.facts["unseen"]
        if key not in self.seed.scores:
            raise ValueError(f"seed {self.seed.number} has no scores for {key}")
        if usable < 1 or self.seed.scores[key].shape != (usable,):
            raise ValueError(f"{key} in seed {self.seed.number} does not have one value for each usable test image")
        return self.seed.scores[key]

    def balanced(self, correct: np.ndarray) -> np.ndarray:
        _, index, sizes = np.unique(self.values, return_inverse=True, return_counts=True)
        right = np.bincount(index, weights=correct) / sizes
        return right.mean() + (correct - right[index]) * len(correct) / (len(sizes) * sizes[index])

    def hidden_spread(self, arm: str) -> float:
        """The u of docs/statistics.md, from the values whose images are all right or all wrong."""
        _, index, sizes = np.unique(self.values, return_inverse=True, return_counts=True)
        right = np.bincount(index, weights=self.array(f"{arm}/correct"))
        m = sizes[(right == 0) | (right == sizes)].astype(float)
        return 1.96 / len(sizes) * math.sqrt(np.sum((m + 1) / (m * (m + 2) ** 2)))


def widened(d: Difference, interval: str, spread: float) -> list[float]:
    low, high = d.under(interval)
    return [d.mean - math.hypot(d.mean - low, spread), d.mean + math.hypot(high - d.mean, spread)]


def secret_figures(secrets: list[Secret], arm: str, interval: str) -> Row:
    """The seven figures of one secret and arm over these seeds."""
    alike = all(np.array_equal(secret.values, secrets[0].values) for secret in secrets)
    read, baseline = (
        np.array([secret.numbers[name] if alike else [secret.numbers[name].mean()] for secret in secrets])
        for name in (arm, "FY")
    )
    accuracy, gain = Difference(read), Difference(read - baseline)
    if not alike:
        interval, accuracy.bounds, gain.bounds = "student", t_intervals(accuracy.table), t_intervals(gain.table)
    elif all(np.array_equal(secret.groups, secrets[0].groups) for secret in secrets):
        add_intervals([accuracy, gain], secrets[0].groups, widen=True)
    else:
        raise ValueError(f"the seeds have the same values of the secret {secrets[0].name}, but not the same groups")
    spread, label_spread = (np.mean([secret.hidden_spread(name) for secret in secrets]) for name in (arm, "FY"))
    low, high = np.clip(widened(accuracy, interval, spread), 0, 1)
    gain_low, gain_high = widened(gain, interval, max(spread, label_spread))
    row = {"accuracy": accuracy.mean, "low": low, "high": high, "baseline": baseline.mean()}
    return row | {"gain": gain.mean, "gain_low": gain_low, "gain_high": gain_high}


def secret_tables(study: Row, seeds: list[Seed]) -> tuple[list[Row], list[Row]]:
    """The rows of secrets.csv and of secrets_summary.csv."""
    names, rows, summary = list(study.get("secrets") or ()), [], []
    for seed in seeds:
        if set(seed.facts.get("secrets", ())) != set(names):
            raise ValueError(f"the facts of seed {seed.number} do not have the study's secrets")
    for place, name in enumerate(names):
        secrets = [Secret(seed, place, name) for seed in seeds]
        for arm in dict.fromkeys(arm for seed in seeds for arm in seed.arms):
            having, own = [secret for secret in secrets if arm in secret.seed.arms], []
            for secret in having:
                row = {"seed": secret.seed.number, "secret": name, "arm": arm}
                row |= {"chance": secret.chance, "images": len(secret.values)}
                row |= {key: secret.facts[key] for key in ("kind", "empty", "unseen")}
                row |= {key: secret.facts["arms"][arm][key] for key in ("probe", "ceiling")}
                own.append(row | secret_figures([secret], arm, "images"))
            means = {key: np.mean([row[key] for row in own]) for key in ("chance", "empty", "unseen")}
            means |= {"secret": name, "arm": arm, "ceiling": mean_ceiling(own)}
            summary.append(means | secret_figures(having, arm, study["interval"]))
            rows += own
    return rows, summary


# Rules


def clearly(sign: int, d: Difference, interval: str, margin: float) -> bool:
    """Whether the mean reaches the margin on that side of zero, with the interval and every seed on that side."""
    return sign * d.mean >= margin and all(sign * value > 0 for value in d.under(interval) + d.seeds)


def only(readings: dict[str, bool], otherwise: str) -> str:
    held = [reading for reading, holds in readings.items() if holds]
    return held[0] if len(held) == 1 else otherwise


def accuracy_reading(d: Difference, interval: str) -> str:
    return only({"A+": d.under(interval)[0] > -1, "A-": clearly(-1, d, interval, 1)}, "A?")


def leak_reading(d: Difference, interval: str, margin: float = 0.5) -> str:
    equal = all(abs(bound) < margin for bound in d.under(interval))
    return only({"L+": clearly(1, d, interval, margin), "L=": equal, "L-": clearly(-1, d, interval, margin)}, "L?")


def sealed_rule(found: Differences, interval: str, metric: str = "leak", margin: float = 0.5) -> str:
    accuracy, leak = found["accuracy", ""], found[metric, "counted"]
    return CASES.get(accuracy_reading(accuracy, interval) + leak_reading(leak, interval, margin), "U")


def replication_rule(found: Differences, interval: str) -> str:
    leak = found["leak", "counted"]
    low, high = leak.under(interval)
    if low > 0:
        return "R1" if leak.mean >= 0.5 else "R2"
    return "R4" if high < 0 else "R3"


def reading_row(pair: tuple[str, str], found: Differences, interval: str, failed: set[str]) -> Row:
    row: Row = {"first": pair[0], "second": pair[1], "wins_on_nll": clearly(1, found["nll", ""], interval, 0.02)}
    row |= {f"d_{metric}": d.mean for (metric, attacker), d in found.items() if attacker in ("", "counted")}
    if "d_leak" in row:
        row |= {"outcome": sealed_rule(found, interval), "ssim_outcome": sealed_rule(found, interval, "ssim", 0.02)}
        if failed.intersection(pair):
            row |= {"outcome": "U", "ssim_outcome": "U"}
        row["db_per_point"] = -row["d_leak"] / row["d_accuracy"] if row["outcome"] == "T" else None
    return row


def verdict_row(study: Row, first_seed: Seed, found: Differences, valid: bool, attack_failed: bool) -> Row:
    rules = {"sealed": sealed_rule, "replication": replication_rule}
    if attack_failed:
        rules = {"sealed": lambda *_: "U", "replication": lambda *_: "R3"}
    (first, second), accuracy, leak = study["primary"], found["accuracy", ""], found["leak", "counted"]
    interval = study["interval"] if len(leak.table) > 1 else "images"
    row = {"study": study["name"], "first": first, "second": second, "rule": study["rule"], "interval": interval}
    row |= {"valid": valid, "outcome": rules[study["rule"]](found, interval) if valid else "void"}
    row["accuracy_reading"] = accuracy_reading(accuracy, interval)
    row["leak_reading"] = "L?" if attack_failed else leak_reading(leak, interval)
    for key, d in (("d_accuracy", accuracy), ("d_leak", leak)):
        row |= {key: d.mean, f"{key}_ci": d.under(interval), f"{key}_seeds": d.seeds}
    if valid:
        row |= {f"outcomes.{name}.{kind}": rule(found, kind) for name, rule in rules.items() for kind in leak.bounds}
    shared = study["attackers"].keys() & first_seed.attacks(first).keys() & first_seed.attacks(second).keys()
    if len(shared) > 1:
        counted, others = leak.seeds[0], [found["leak", name].seeds[0] for name in shared]
        row["decoder_dependent"] = any(other * counted < 0 or abs(other - counted) > 1 for other in others)
    return row


# Comparing with the record


def agrees(reported: Any, expected: Any) -> bool:
    """Whether a CSV cell or JSON value shows the expected one. Empty, null and absent all mean "does not apply"."""
    if expected in (None, "") or (isinstance(expected, float) and math.isnan(expected)):
        return reported is None or str(reported).lower() in ("", "nan")
    try:
        if isinstance(expected, list):
            parts = reported.split() if isinstance(reported, str) else reported
            return all(agrees(part, value) for part, value in zip(parts, expected, strict=True))
        if isinstance(expected, dict):
            return json.loads(reported) == expected
        if isinstance(expected, bool | str):
            return str(reported) == str(expected)
        return math.isclose(float(reported), expected, rel_tol=RELATIVE, abs_tol=ABSOLUTE)
    except (TypeError, ValueError):
        return False


def flattened(tree: Row, prefix: str = "") -> Row:
    flat = {}
    for key, value in tree.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


@dataclass
class Audit:
    """Counts the values compared, and prints each disagreement."""

    record: Path
    values: int = 0
    faults: int = 0

    def fault(self, message: str) -> None:
        self.faults += 1
        print(message)

    def hashes(self) -> None:
        lines = (self.record / "SHA256SUMS").read_text(encoding="utf-8").splitlines()
        listed = {line[66:]: line[:64] for line in lines}
        paths = (path.relative_to(self.record) for path in self.record.rglob("*") if path.is_file())
        present = {path.as_posix() for path in paths if CLUTTER.isdisjoint(path.parts)} - {"SHA256SUMS"}
        for name in sorted(present | listed.keys()):
            self.values += 1
            if name not in present:
                self.fault(f"{name}: missing")
            elif name not in listed:
                self.fault(f"{name}: not in SHA256SUMS")
            elif hashlib.sha256((self.record / name).read_bytes()).hexdigest() != listed[name]:
                self.fault(f"{name}: does not match SHA256SUMS")

    def row(self, where: str, reported: Row, expected: Row) -> None:
        for key in sorted((reported.keys() | expected.keys()) - PROSE):
            self.values += expected.get(key) not in (None, "")
            if not agrees(reported.get(key), expected.get(key)):
                self.fault(f"{where}: {key} is {reported.get(key)!r}, recomputed {expected.get(key)}")

    def table(self, name: str, keys: list[str], rows: list[Row]) -> None:
        expected = {tuple(str(row[key]) for key in keys): row for row in rows}
        with (self.record / name).open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file, restkey="a cell beyond the last column", restval=""):
                which = tuple(row.pop(key, "") for key in keys)
                if which in expected:
                    values = {key: value for key, value in expected.pop(which).items() if key not in keys}
                    self.row(f"{name} {which}", row, values)
                else:
                    self.fault(f"{name} {which}: extra row")
        for which in expected:
            self.fault(f"{name} {which}: missing row")

    def run(self) -> None:
        self.hashes()
        study, verdict = read_study(self.record), read_json(self.record / "verdict.json")
        if study["pool"]:
            raise ValueError("this study pools another record; use replication.py")
        # Only a void record may lack a seed, and then V5 must say so.
        there = [n for n in study["seeds"] if verdict["valid"] or (self.record / f"scores/seed-{n}.json").exists()]
        seeds = [Seed(self.record, number) for number in there]
        arms = [row for seed in seeds for row in arm_rows(study, seed)]
        summary, (secrets, secrets_summary) = list(summary_rows(arms)), secret_tables(study, seeds)
        checks = check_rows(study, seeds, arms, secrets)
        failed = {row["arm"] for row in summary if row.get("attack_failed", 0) >= 0.5}
        for (number, arm), linkage in {(r["seed"], r["arm"]): r["linkage"] for r in arms if "linkage" in r}.items():
            if not 0 <= linkage <= 1:
                self.fault(f"scores/seed-{number}.json: linkage of {arm} is {linkage}, outside 0..1")
        pairs = {(a, b): differences(study, seeds, a, b) for a, b in [study["primary"], *study["secondary"]]}
        everything = [d for found in pairs.values() for d in found.values()]
        add_intervals(everything, shared_groups(seeds), widen=study["format"] == 2)
        comparisons = [row for pair, found in pairs.items() for row in comparison_rows(pair, found)]
        readings = [reading_row(pair, found, study["interval"], failed) for pair, found in pairs.items() if found]
        tables = {
            "arms.csv": (["seed", "arm", "attacker"], arms),
            "tables/summary.csv": (["arm"], summary),
            "tables/probes.csv": (["seed", "arm"], [row for seed in seeds for row in probe_rows(study, seed)]),
            "tables/checks.csv": (["check"], checks),
            "tables/comparisons.csv": (["first", "second", "metric", "attacker", "interval"], comparisons),
            "readings.csv": (["first", "second"], readings),
        }
        if study.get("secrets"):
            tables["tables/secrets.csv"] = (["seed", "secret", "arm"], secrets)
            tables["tables/secrets_summary.csv"] = (["secret", "arm"], secrets_summary)
        for name, (keys, rows) in tables.items():
            self.table(name, keys, rows)
        for name in sorted({f"tables/{path.name}" for path in self.record.glob("tables/*.csv")} - tables.keys()):
            self.fault(f"{name}: extra table")
        valid = all(check["result"] != "failed" for check in checks)
        primary, attack_failed = pairs[tuple(study["primary"])], not failed.isdisjoint(study["primary"])
        self.row("verdict.json", flattened(verdict), verdict_row(study, seeds[0], primary, valid, attack_failed))
        if valid and ("attack failed" in verdict["sentence"]) != attack_failed:
            self.fault(f"verdict.json: sentence {'must' if attack_failed else 'must not'} say that the attack failed")


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit("usage: python tests/audit/sealed.py RECORD_FOLDER")
    audit = Audit(Path(sys.argv[1]))
    try:
        audit.run()
    except FileNotFoundError as error:
        sys.exit(f"cannot finish the audit: {error.filename} is missing")
    except KeyError as error:
        sys.exit(f"cannot finish the audit: the record lacks {error}")
    except (OSError, ValueError, TypeError, IndexError, csv.Error) as error:
        sys.exit(f"cannot finish the audit: {error}")
    print(f"{audit.values} values recomputed, {audit.faults} disagree")
    return 1 if audit.faults else 0


if __name__ == "__main__":
    sys.exit(main())
