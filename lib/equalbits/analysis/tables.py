"""A study's tables, as pure functions of its per-image scores and facts."""

import io
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from equalbits import files, intervals
from equalbits.files import Refusal
from equalbits.rules import DISTINCT
from equalbits.study.settings import FLOORS, SHORT_MESSAGE, VIEWER, Study

COUNTED = "counted"  # in the attacker column: whichever attacker sets each arm's leakage
TEXT = ("arm", "attacker", "first", "second", "seeds", "unit", "format", "detail", "secret")
TAIL = 2.0  # dB above the label's floor, from which an image counts as given away
NOTHING, LENGTH_ALONE = 0.1, 0.5  # dB above the floors; a length that varies tells a little, even of an encrypted file
SAME_TIME = 0.25  # two latencies that differ by less than this share count as equal
GRID = {"psnr": 64, "nll": 256, "ssim": 256, "feature_distance": 256}  # steps to a unit, for compact scores


@dataclass
class SeedScores:
    scores: dict[str, np.ndarray]
    facts: dict[str, Any]

    def save(self, folder: Path) -> None:
        packed = io.BytesIO()
        np.savez_compressed(packed, allow_pickle=False, **self.scores)
        files.write(folder / "scores" / f"seed-{self.facts['seed']}.npz", packed.getvalue())
        files.write_json(folder / "scores" / f"seed-{self.facts['seed']}.json", self.facts)

    def attackers(self, arm: str) -> dict[str, float]:
        """Dev PSNR of each attacker that may count towards an arm's leakage."""
        attacks = self.facts["arms"][arm]["attacks"]
        return {name: attack["dev_psnr"] for name, attack in attacks.items() if attack["role"] == "attack"}

    def counted(self, arm: str, leakage: str) -> str | None:
        """The attacker that the study names, or else the strongest on dev. Opening a picture always competes."""
        attackers = self.attackers(arm)
        rivals = [name for name in attackers if leakage not in attackers or name in (leakage, VIEWER)]
        return max(rivals, key=attackers.__getitem__, default=None)

    @property
    def has_ceilings(self) -> bool:
        """Older records have none, and keep the tables and checks that they were sealed with."""
        return "secrets" in self.facts

    def failed(self, arm: str, leakage: str) -> bool:
        facts, floors = self.facts["arms"][arm], max(self[f"{floor}/floor/psnr"].mean() for floor in ("F0", "FY"))
        psnr = self[f"{arm}/{self.counted(arm, leakage)}/psnr"]
        return attack_failed(facts["bits"], facts["mean_bits"], facts["distinct"] / len(psnr), psnr.mean() - floors)

    def compact(self) -> "SeedScores":
        """The scores on a coarse grid, which compresses well."""
        grids = {key: GRID[score] for key in self.scores if (score := key.rpartition("/")[2]) in GRID}
        rounded = {key: np.round(self.scores[key] * steps) / steps for key, steps in grids.items()}
        return SeedScores(self.scores | rounded, self.facts)

    def __getitem__(self, key: str) -> np.ndarray:
        return self.scores[key].astype(np.float64)


def load_facts(folder: Path) -> list[dict[str, Any]]:
    seeds = files.read_json(folder / "study.json")["seeds"]
    return [files.read_json(folder / f"scores/seed-{seed}.json") for seed in seeds]


def load_seeds(folder: Path) -> list[SeedScores]:
    return [SeedScores(dict(np.load(folder / f"scores/seed-{each['seed']}.npz")), each) for each in load_facts(folder)]


def _path(folder: Path, name: str) -> Path:
    return folder / (f"{name}.csv" if name in ("arms", "readings") else f"tables/{name}.csv")


def write(folder: Path, **tables: pd.DataFrame) -> None:
    for name, table in tables.items():
        if table.columns.empty:  # the study has nothing for it
            _path(folder, name).unlink(missing_ok=True)
            continue
        files.write(_path(folder, name), table.to_csv(index=False, float_format="%.10g", lineterminator="\n"))


def read(folder: Path, name: str) -> pd.DataFrame:
    """A table as it was written: an arm called NA or 007 is still that."""
    if not _path(folder, name).exists():
        raise Refusal(f"There is no {name}.csv yet. Make it with `equalbits run`, or with notebooks/05_stats.ipynb.")
    return pd.read_csv(_path(folder, name), dtype=dict.fromkeys(TEXT, str), keep_default_na=False, na_values=[""])


def read_if_any(folder: Path, name: str) -> pd.DataFrame:
    return read(folder, name) if _path(folder, name).exists() else pd.DataFrame()


def pooled(psnr: np.ndarray) -> float:
    """The PSNR of the images' mean squared error, which is what a ceiling bounds."""
    return float(-10 * np.log10((10 ** (-psnr / 10)).mean()))


def attack_failed(bits: int, mean_bits: float, distinct: float, gain: float) -> bool:
    """Long messages that nearly all differ could hold anything. To find nothing in them shows only a weak attack."""
    return bool(
        mean_bits > SHORT_MESSAGE and distinct > DISTINCT and gain < (LENGTH_ALONE if mean_bits < bits else NOTHING)
    )


def _picture_scores(seed: SeedScores, stem: str) -> dict[str, float]:
    psnr = seed[f"{stem}/psnr"]
    row = {"psnr": psnr.mean(), "ssim": seed[f"{stem}/ssim"].mean(), "excess": (psnr - seed["FY/floor/psnr"]).mean()}
    row["explained"] = 1 - (10 ** (-psnr / 10)).mean() / (10 ** (-seed["F0/floor/psnr"] / 10)).mean()
    if seed.has_ceilings:
        row |= {"pooled_psnr": pooled(psnr), "tail": (psnr > seed["FY/floor/psnr"] + TAIL).mean()}
    if f"{stem}/rank" in seed.scores:
        row |= {"median_rank": np.median(seed[f"{stem}/rank"]), "ranked_first": (seed[f"{stem}/rank"] == 1).mean()}
    if f"{stem}/feature_distance" in seed.scores:
        row["feature_distance"] = seed[f"{stem}/feature_distance"].mean()
    return row


def arms(seeds: list[SeedScores], study: Study) -> pd.DataFrame:
    """A row for each seed, arm and attacker, and for each floor."""
    rows = []
    for seed in seeds:
        for arm, facts in seed.facts["arms"].items():
            correct = seed[f"{arm}/correct"]
            row = {"seed": seed.facts["seed"], "arm": arm, "accuracy": correct.mean(), "nll": seed[f"{arm}/nll"].mean()}
            row |= {key: facts[key] for key in ("bits", "temperature", "client_macs", "server_macs")}
            row |= {
                "linkage": facts.get("linkage", facts["distinct"] / len(correct)),
                "format": json.dumps(facts["options"]),
            }
            row |= {key: facts[key] for key in ("mean_bits", "client_ms") if key in facts}
            if seed.has_ceilings:
                row["ceiling"] = np.nan if facts["ceiling"] is None else facts["ceiling"]
                row["attack_failed"] = int(bool(facts["attacks"]) and seed.failed(arm, study.leakage))
            for name, attack in facts["attacks"].items():
                counted = {"attacker": name, COUNTED: name == seed.counted(arm, study.leakage)}
                rows.append(
                    row
                    | counted
                    | {key: attack[key] for key in ("role", "pairs", "dev_psnr")}
                    | _picture_scores(seed, f"{arm}/{name}")
                )
            rows += [] if facts["attacks"] else [row | {COUNTED: True}]
        for floor in (floor for floor in FLOORS if f"{floor}/floor/psnr" in seed.scores):
            bits = (len(seed.facts["data"]["classes"]) - 1).bit_length() if floor.startswith("FY") else 0
            row = {"seed": seed.facts["seed"], "arm": floor, "attacker": "floor", "role": "floor", COUNTED: True}
            rows.append(row | {"bits": bits} | _picture_scores(seed, f"{floor}/floor"))
    table = pd.DataFrame(rows)
    first = ["seed", "arm", "attacker", "bits", "accuracy", "nll", "psnr", "ssim"]
    return table[first + [column for column in table if column not in first]]


def summary(arms: pd.DataFrame) -> pd.DataFrame:
    """Each arm under its counted attacker, averaged over its seeds."""
    groups = arms[arms[COUNTED]].drop(columns=["seed", COUNTED]).groupby("arm", sort=False)
    table = groups.mean(numeric_only=True)
    if "ceiling" in table:
        table["ceiling"] = groups["ceiling"].mean(skipna=False)
    table.insert(0, "attacker", groups["attacker"].agg(lambda names: ", ".join(names.dropna().unique())))
    table.insert(1, "seed_count", groups.size())
    return table.reset_index()


def failed_attacks(summary: pd.DataFrame) -> list[str]:
    """The arms on which the attack failed, in half of their seeds or more."""
    return summary["arm"][summary["attack_failed"] >= 0.5].tolist() if "attack_failed" in summary else []


def beaten_by(summary: pd.DataFrame) -> pd.Series:
    """For each attacked arm, the most accurate one that is better in some way and worse in none, or else "".

    The ways are accuracy, leakage, mean bits and the client's time, in which a small difference is noise.
    """
    table = summary.dropna(subset=["accuracy", "psnr"]).sort_values("accuracy", ascending=False, kind="stable")
    costs = table.reindex(columns=["accuracy", "psnr", "mean_bits", "client_ms"]).to_numpy(float) * [-1, 1, 1, 1]
    costs[:, 2] = table.get("mean_bits", table["bits"])
    costs[table["arm"].isin(failed_attacks(summary)), 1] = 1e9  # for all we know, it tells everything
    leads = costs[:, None] - costs  # of the column's arm over the row's
    leads[..., 3] *= abs(leads[..., 3]) > SAME_TIME * np.maximum(costs[:, None, 3], costs[:, 3])
    beats = (leads > 0).any(2) & ~(leads < 0).any(2)
    return pd.Series([table["arm"].iloc[row.argmax()] if row.any() else "" for row in beats], table.index, str)


def differences(seeds: list[SeedScores], first: str, second: str, leakage: str) -> dict[tuple[str, str], np.ndarray]:
    """(metric, attacker) to a (seeds, images) array, signed so that a positive value favours the first arm."""
    found = defaultdict(list)
    for seed in (seed for seed in seeds if {first, second} <= seed.facts["arms"].keys()):
        found["accuracy", ""].append(100 * (seed[f"{first}/correct"] - seed[f"{second}/correct"]))
        found["nll", ""].append(seed[f"{second}/nll"] - seed[f"{first}/nll"])
        ours, theirs = seed.counted(first, leakage), seed.counted(second, leakage)
        for metric, score in (("leak", "psnr"), ("ssim", "ssim")) if ours and theirs else ():
            found[metric, COUNTED].append(seed[f"{second}/{theirs}/{score}"] - seed[f"{first}/{ours}/{score}"])
        for name in (name for name in seed.attackers(first) if name in seed.attackers(second)):
            found["leak", name].append(seed[f"{second}/{name}/psnr"] - seed[f"{first}/{name}/psnr"])
    return {key: intervals.by_group(np.stack(rows), seeds[0].scores.get("groups")) for key, rows in found.items()}


def comparisons(seeds: list[SeedScores], study: Study, pooled: list[SeedScores]) -> pd.DataFrame:
    """Every difference of every pair, under every interval that its number of seeds allows."""
    wanted = {
        (first, second, *key): values
        for first, second in [study.primary, *study.secondary]
        for key, values in differences(seeds, first, second, study.leakage).items()
    }
    if study.pool:
        first, second = study.primary
        together = differences(pooled + seeds, first, second, study.leakage)["leak", study.pool.attacker]
        wanted[first, second, "leak", f"{study.pool.attacker} pooled"] = together
    bounds: dict[tuple, np.ndarray] = {}
    for count in {len(values) for values in wanted.values()}:
        keys = [key for key, values in wanted.items() if len(values) == count]
        stacked = np.stack([wanted[key] for key in keys])
        for kind in intervals.KINDS if count > 1 else ["images"]:
            found = (
                intervals.components(stacked)
                if kind == "crossed" and study.format == 1
                else intervals.interval(stacked, kind)
            )
            bounds |= {(key, kind): pair for key, pair in zip(keys, found, strict=True)}
    rows = [
        [*key, kind, values.mean(), *bounds[key, kind], " ".join(f"{mean:.10g}" for mean in values.mean(1))]
        for key, values in wanted.items()
        for kind in intervals.KINDS
        if (key, kind) in bounds
    ]
    columns = ["first", "second", "metric", "attacker", "interval", "mean", "low", "high", "seeds"]
    return pd.DataFrame(rows, columns=columns)


def auroc(scores: np.ndarray) -> float:
    """The chance that a member outscores a non-member, with ties as half. Members are the first half of the scores."""
    from scipy.stats import mannwhitneyu  # half a second to import, and few studies have probes

    return mannwhitneyu(*np.split(scores, 2), method="asymptotic").statistic / (len(scores) / 2) ** 2


def probes(seeds: list[SeedScores], study: Study) -> pd.DataFrame:
    rows = [
        [
            seed.facts["seed"],
            arm,
            seed[f"{arm}/flip"].mean(),
            seed[f"{arm}/brightness"].mean() - seed["FY/brightness"].mean(),
            auroc(seed[f"{arm}/membership"]),
        ]
        for seed in seeds
        for arm in seed.facts["arms"]
        if arm in study.probes
    ]
    return pd.DataFrame(rows, columns=["seed", "arm", "flip", "brightness", "membership"])
