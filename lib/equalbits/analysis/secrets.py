"""How well each arm's message tells each secret, as tables."""

import numpy as np
import pandas as pd

from equalbits import intervals
from equalbits.analysis.tables import SeedScores
from equalbits.datasets.secrets import balanced, unseen_spread
from equalbits.study import Study


def stored(values: np.ndarray, groups: np.ndarray | None, guesses: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Whether each guess is right. Rows are sorted by the secret, so that no record says which image has what."""
    rows = np.flatnonzero(values >= 0)
    rows = rows[values[rows].argsort(kind="stable")]
    arrays = {"values": values[rows]} | {
        f"{arm}/correct": guess[rows] == values[rows] for arm, guess in guesses.items()
    }
    if groups is not None:
        _, firsts, places = np.unique(groups[rows], return_index=True, return_inverse=True)
        arrays["groups"] = firsts[places]
    return arrays


def _shares(seed: SeedScores, index: int, arm: str) -> np.ndarray:
    values, groups = seed[f"secrets/{index}/values"], seed.scores.get(f"secrets/{index}/groups")
    return intervals.by_group(balanced(seed[f"secrets/{index}/{arm}/correct"], values), groups)


def _unseen(seed: SeedScores, index: int, arm: str) -> float:
    return unseen_spread(seed[f"secrets/{index}/{arm}/correct"], seed[f"secrets/{index}/values"])


def _estimates(seeds: list[SeedScores], index: int, arm: str, kind: str) -> dict[str, float]:
    """The accuracy over some seeds, and its gain over the label alone, each with its interval."""
    values, sides = [seed[f"secrets/{index}/values"] for seed in seeds], (arm, "FY")
    shares = [[_shares(seed, index, side) for seed in seeds] for side in sides]
    if not all(np.array_equal(each, values[0]) for each in values):  # their rows do not match
        shares, kind = [[each.mean(keepdims=True) for each in side] for side in shares], "student"
    ours, baseline = map(np.stack, shares)
    means, both = np.array([ours.mean(), (ours - baseline).mean()]), np.stack([ours, ours - baseline])
    reach = intervals.interval(both, kind if len(seeds) > 1 else "images") - means[:, None]
    own, other = (np.mean([_unseen(seed, index, side) for seed in seeds]) for side in sides)
    (low, high), gain = means[:, None] + np.hypot(reach, [[own], [max(own, other)]]) * [-1, 1]
    found = {"accuracy": means[0], "low": max(0, low), "high": min(1, high), "baseline": baseline.mean()}
    return found | {"gain": means[1], "gain_low": gain[0], "gain_high": gain[1]}


def table(seeds: list[SeedScores]) -> pd.DataFrame:
    """A row for each seed, secret and arm."""
    rows = [
        {"seed": seed.facts["seed"], "arm": arm, "secret": name}
        | _estimates([seed], index, arm, "images")
        | {"chance": 1 / len(np.unique(seed[f"secrets/{index}/values"])), **facts["arms"][arm]}
        | {"kind": facts["kind"], "images": len(seed[f"secrets/{index}/values"])}
        | {key: facts[key] for key in ("empty", "unseen")}
        for seed in seeds
        for index, (name, facts) in enumerate(seed.facts.get("secrets", {}).items())
        for arm in seed.facts["arms"]
    ]
    return pd.DataFrame(rows).astype({"ceiling": float} if rows else {})


def summary(seeds: list[SeedScores], rows: pd.DataFrame, study: Study) -> pd.DataFrame:
    """A row for each secret and arm, over its seeds."""
    found = []
    for (name, arm), own in rows.groupby(["secret", "arm"], sort=False) if len(rows) else ():
        index, used = [*study.secrets].index(str(name)), [seed for seed in seeds if arm in seed.facts["arms"]]
        means = own[["chance", "ceiling", "empty", "unseen"]].mean(skipna=False).to_dict()
        found.append({"secret": name, "arm": arm} | _estimates(used, index, str(arm), study.interval) | means)
    return pd.DataFrame(found)
