"""Audit a record of the replication: `python tests/audit/replication.py RECORD_FOLDER`.

The sealed record that it pools must lie beside it. Checks the SHA256SUMS of both, then recomputes the replication's
tables and verdict from the per-image scores and the facts. It follows the published protocol, docs/record.md and
docs/statistics.md, and shares no code with the package or the other audit. It refuses a study with secrets.
"""

import csv
import hashlib
import json
import math
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

Row = dict[str, Any]
Scores = dict[str, np.ndarray]
Findings = Iterator[str | None]  # one for each value: what is wrong with it, or None

CLUTTER = {".DS_Store", ".ipynb_checkpoints", "__pycache__"}
PROSE = {"claim", "detail", "sentence", "caveat"}


def read_json(path: Path) -> Row:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None


def read_scores(record: Path, seed: int) -> Scores:
    path = record / f"scores/seed-{seed}.npz"
    try:
        with np.load(path) as file:
            return {key: file[key].astype(np.float64) for key in file.files}
    except (EOFError, ValueError, zipfile.BadZipFile, zlib.error):
        raise ValueError(f"{path} is damaged") from None


def linkage(study: Row, facts: Row, name: str) -> float:
    arm = facts["arms"][name]
    return arm["linkage"] if study["format"] == 2 else arm["distinct"] / facts["data"]["sizes"]["test"]


def counted_attacker(study: Row, arm: Row) -> str:
    """The study's `leakage` attacker, unless the Viewer beats it on dev. The earlier one wins a tie."""
    attacks = {name: attack["dev_psnr"] for name, attack in arm["attacks"].items() if attack["role"] == "attack"}
    if study["leakage"] in attacks:
        attacks = {name: psnr for name, psnr in attacks.items() if name in (study["leakage"], "Viewer")}
    return max(attacks, key=lambda name: attacks[name])


def attack_failed(study: Row, facts: Row, scores: Scores, name: str) -> int:
    arm = facts["arms"][name]
    psnr = scores[f"{name}/{counted_attacker(study, arm)}/psnr"].mean()
    margin = 0.5 if arm["mean_bits"] < arm["bits"] else 0.1
    near_floor = any(psnr < scores[f"{floor}/floor/psnr"].mean() + margin for floor in ("F0", "FY"))
    return int(near_floor and arm["mean_bits"] > 64 and arm["distinct"] / facts["data"]["sizes"]["test"] > 0.9)


def arm_rows(study: Row, seed: int, facts: Row, scores: Scores) -> Iterator[Row]:
    rows = [
        {"arm": floor, "attacker": "floor", "role": "floor", "bits": bits, "counted": True}
        for floor, bits in (("F0", 0), ("FY", math.ceil(math.log2(len(facts["data"]["classes"])))))
    ]
    for name, arm in facts["arms"].items():
        row = {key: arm[key] for key in ("bits", "temperature", "client_macs", "server_macs")}
        row |= {"arm": name, "format": arm["options"], "linkage": linkage(study, facts, name)}
        row |= {"accuracy": scores[f"{name}/correct"].mean(), "nll": scores[f"{name}/nll"].mean()}
        row |= {key: arm[key] for key in arm.keys() & {"mean_bits", "client_ms"}}
        for attacker, attack in arm["attacks"].items():
            row |= {"attacker": attacker, "counted": attacker == counted_attacker(study, arm)}
            if "secrets" in facts:
                row |= {"ceiling": arm["ceiling"], "attack_failed": attack_failed(study, facts, scores, name)}
            rows.append(row | {key: attack[key] for key in ("role", "pairs", "dev_psnr")})
    for row in rows:
        psnr, ssim = (scores[f"{row['arm']}/{row['attacker']}/{score}"] for score in ("psnr", "ssim"))
        row["seed"] = seed
        if "secrets" in facts:
            row["pooled_psnr"] = -10 * math.log10(np.mean(0.1 ** (psnr / 10)))
            row["tail"] = np.mean(psnr > scores["FY/floor/psnr"] + 2)
        row |= {"psnr": psnr.mean(), "ssim": ssim.mean(), "excess": psnr.mean() - scores["FY/floor/psnr"].mean()}
        yield row | {"explained": 1 - np.mean(0.1 ** (psnr / 10)) / np.mean(0.1 ** (scores["F0/floor/psnr"] / 10))}


def summary_row(arms: list[Row], name: str) -> Row:
    rows = [row for row in arms if row["arm"] == name and row["counted"]]
    numbers = set().union(*rows) - {"seed", "arm", "attacker", "role", "counted", "format", "ceiling"}
    means = {key: np.mean([row[key] for row in rows if key in row]) for key in numbers}
    if all(row.get("ceiling") is not None for row in rows):
        means["ceiling"] = np.mean([row["ceiling"] for row in rows])
    attackers = ", ".join(dict.fromkeys(row["attacker"] for row in rows))
    return means | {"arm": name, "attacker": attackers, "seed_count": len(rows)}


def limit(study: Row, attack: Row) -> float:
    """How far V1 and V2 let this attacker stray from its reference, in dB."""
    return 0.2 + (attack["chance"] if study["format"] == 2 and study["protocol"] != "published" else 0)


def checks(study: Row, seeds: list[Row], rows: list[Row]) -> dict[str, str]:
    """The result of each check, given the facts of each seed and the rows of arms.csv."""
    arms = [(name, arm, facts["dev"]) for facts in seeds for name, arm in facts["arms"].items()]
    attacks = [(name, a, dev) for name, arm, dev in arms for a in arm["attacks"].values()]
    label = [(a, dev) for name, a, dev in attacks if (name, a["role"]) == (study["label_arm"], "attack")]
    shuffled = [(a, dev) for _, a, dev in attacks if a["role"] == "shuffled"]
    longest = [(stream, stream["count"] * arm["bits"]) for _, arm, _ in arms for stream in arm["wire"].values()]
    streams = [(stream, min(bits, stream.get("bits", bits))) for stream, bits in longest]
    losses = [(unit or {}).get("loss") for facts in seeds for unit in facts["units"].values()]
    lowest, needed = min(facts["dev"]["network_accuracy"] for facts in seeds), study["min_dev_accuracy"]
    held = {
        "V1": all(dev["closed_form"] - a["dev_psnr"] <= limit(study, a) for a, dev in label),
        "V2": bool(shuffled) and all(a["dev_psnr"] - dev["F0"] <= limit(study, a) for a, dev in shuffled),
        "V3": all(arm["client_later"] == [arm["client_frozen"]] for _, arm, _ in arms),
        "V4": all(s["sent"] == s["received"] and s["bytes"] == math.ceil(b / 8) for s, b in streams),
        "V5": all(np.isfinite(np.array(loss, dtype=float)).all() for loss in losses),  # null becomes NaN
        "V6": lowest > max(f["dev"]["commonest_class"] for f in seeds) if needed is None else lowest >= needed,
    }
    results = {check: "passed" if holds else "failed" for check, holds in held.items()}
    if not label:
        results["V1"] = "not run"
    if any("secrets" in facts for facts in seeds):
        over = [row["pooled_psnr"] > row["ceiling"] + 0.01 for row in rows if row.get("ceiling") is not None]
        results["V7"] = "failed" if any(over) else "passed" if over else "not run"
    return results


def t_quantile(freedom: int) -> float:
    """Student's 0.975 quantile: Newton's method on the density, integrated by Gauss-Legendre."""
    nodes, weights = np.polynomial.legendre.leggauss(100)
    scale = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(freedom * math.pi)
    t = 1.9
    for _ in range(20):
        density = scale * np.exp(-(freedom + 1) / 2 * np.log1p(np.append(t * (nodes + 1) / 2, t) ** 2 / freedom))
        t += (0.475 - t / 2 * weights @ density[:-1]) / density[-1]
    return t


def bootstrap(tables: np.ndarray, two_level: bool) -> np.ndarray:
    """Both bounds for each table, given as (tables, seeds, images)."""
    _, k, n = tables.shape
    rng, means = np.random.default_rng(20261127 if two_level else 20261024), []
    for _ in range(40):
        seeds = rng.integers(0, k, size=(250, k)) if two_level else np.tile(np.arange(k), (250, 1))
        counts = np.array([np.bincount(images, minlength=n) for images in rng.integers(0, n, size=(250, n))])
        totals = (tables.reshape(-1, n) @ counts.T.astype(float)).reshape(-1, k, 250)
        means.append(np.take_along_axis(totals, seeds.T[None], axis=1).sum(axis=1) / (k * n))
    return np.quantile(np.hstack(means), [0.025, 0.975], axis=1).T


def half_widths(table: np.ndarray) -> dict[str, float]:
    k, n = table.shape
    of_seeds, few, many = table.mean(axis=1).var(ddof=1) / k, t_quantile(k - 1), t_quantile(n - 1)
    # The variance of the image means less the residual's share is the mean covariance between two seeds.
    total = of_seeds + max(np.cov(table)[np.triu_indices(k, 1)].mean() / n, 0)
    share = (of_seeds / total) ** (2 - 1 / (k - 1)) if total > 0 else 0
    return {"student": few * math.sqrt(of_seeds), "crossed": (many + share * (few - many)) * math.sqrt(total)}


def draws(table: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """The table with one column for each independent draw: an image, or a group of them."""
    if groups is None:
        return table
    if groups.shape != table.shape[1:]:
        raise ValueError("groups does not have one value for each test image")
    _, starts, sizes = np.unique(np.sort(groups), return_index=True, return_counts=True)
    totals, mean = np.add.reduceat(table[:, np.argsort(groups)], starts, axis=1), table.mean(axis=1)[:, None]
    return mean + (totals - sizes * mean) / sizes.mean()


def estimates(
    tables: dict[tuple[str, str], np.ndarray], groups: np.ndarray | None, record_format: int
) -> dict[tuple[str, str, str], Row]:
    """The mean, bounds and seed means for each metric, attacker and interval."""
    bounds = {}
    for k in {len(table) for table in tables.values()}:
        group = {key: draws(table, groups) for key, table in tables.items() if len(table) == k}
        for kind in ("images", "two-level") if k > 1 else ("images",):
            found = bootstrap(np.array(list(group.values())), two_level=kind == "two-level")
            bounds |= {(*key, kind): pair for key, pair in zip(group, found, strict=True)}
        for key, table in group.items():
            for kind, half in (half_widths(table) if k > 1 else {}).items():
                bounds[(*key, kind)] = table.mean() - half, table.mean() + half
            if k > 1 and record_format == 2:
                (low, high), images = bounds[(*key, "crossed")], bounds[(*key, "images")]
                bounds[(*key, "crossed")] = np.minimum(low, images[0]), np.maximum(high, images[1])
    return {
        key: {"mean": tables[key[:2]].mean(), "low": low, "high": high, "seeds": tables[key[:2]].mean(axis=1).tolist()}
        for key, (low, high) in bounds.items()
    }


def beyond(d: Row, margin: float) -> bool:
    """Whether the mean reaches the signed margin, with both bounds and every seed on its side of zero."""
    return bool(d["mean"] / margin >= 1 and all(value * margin > 0 for value in (d["low"], d["high"], *d["seeds"])))


def sealed_rule(accuracy: Row, leak: Row, failed: bool, margin: float = 0.5) -> tuple[str, str, str]:
    """The reading of each axis, and the outcome."""
    a = "+" * bool(accuracy["low"] > -1) + "-" * beyond(accuracy, -1)
    b = "+" * beyond(leak, margin) + "-" * beyond(leak, -margin)
    b += "=" * bool(-margin < leak["low"] and leak["high"] < margin)
    a, b = (signs if len(signs) == 1 else "?" for signs in (a, "" if failed else b))
    return f"A{a}", f"L{b}", {"++": "S", "+=": "E", "+-": "X", "-+": "T", "-=": "A", "--": "A"}.get(a + b, "U")


def replication_rule(leak: Row, failed: bool) -> str:
    if failed:
        return "R3"
    if leak["low"] > 0:
        return "R1" if leak["mean"] >= 0.5 else "R2"
    return "R4" if leak["high"] < 0 else "R3"


def conclusions(study: Row, found: dict[tuple[str, str, str], Row], valid: bool, failed: bool) -> tuple[Row, Row]:
    """The one row of readings.csv, and the verdict. `failed` is whether the attack on either arm did."""
    kind = study["interval"] if len(study["seeds"]) > 1 else "images"
    accuracy, nll = (found[metric, "", kind] for metric in ("accuracy", "nll"))
    leak, ssim = (found[metric, "counted", kind] for metric in ("leak", "ssim"))
    on_accuracy, on_leak, case = sealed_rule(accuracy, leak, failed)
    both = dict(zip(("first", "second"), study["primary"], strict=True))
    both |= {"d_accuracy": accuracy["mean"], "d_leak": leak["mean"]}
    reading = both | {"d_nll": nll["mean"], "d_ssim": ssim["mean"], "wins_on_nll": beyond(nll, 0.02), "outcome": case}
    reading["ssim_outcome"] = sealed_rule(accuracy, ssim, failed, 0.02)[2]
    reading["db_per_point"] = -leak["mean"] / accuracy["mean"] if case == "T" else None

    verdict = both | {"study": study["name"], "rule": "replication", "interval": kind, "valid": valid}
    verdict |= {"accuracy_reading": on_accuracy, "leak_reading": on_leak}
    verdict["outcome"] = replication_rule(leak, failed) if valid else "void"
    for key, d in (("d_accuracy", accuracy), ("d_leak", leak)):
        verdict |= {f"{key}_ci": [d["low"], d["high"]], f"{key}_seeds": d["seeds"]}
    for (metric, attacker, each), d in found.items():
        if valid and (metric, attacker) == ("leak", "counted"):
            verdict[f"outcomes.sealed.{each}"] = sealed_rule(found["accuracy", "", each], d, failed)[2]
            verdict[f"outcomes.replication.{each}"] = replication_rule(d, failed)
    counted, others = leak["seeds"][0], [found["leak", name, "images"]["seeds"][0] for name in study["attackers"]]
    dependent = any(other * counted < 0 or abs(other - counted) > 1 for other in others)
    return reading, verdict | {"decoder_dependent": dependent if len(others) > 1 else None}


def same(shown: Any, value: Any) -> bool:
    """Whether a CSV cell or JSON value shows `value`, to ten significant digits if that is a number."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return shown is None or str(shown).lower() in ("", "nan")
    try:
        if isinstance(value, list):
            parts = shown.split() if isinstance(shown, str) else shown
            return len(parts) == len(value) and all(map(same, parts, value))
        if isinstance(value, dict):
            return json.loads(shown) == value
        if isinstance(value, bool | str):
            return str(shown) == str(value)
        return math.isclose(float(shown), value, rel_tol=1e-9, abs_tol=1e-10)
    except (TypeError, ValueError):
        return False


def compare(where: str, shown: Row, values: Row) -> Findings:
    for key in sorted((values.keys() | {key for key in shown if shown[key] not in (None, "")}) - PROSE):
        cell, value = shown.get(key), values.get(key)
        yield None if same(cell, value) else f"{where}: {key} is {cell!r}, recomputed {value}"


def compare_table(path: Path, keys: tuple[str, ...], rows: list[Row]) -> Findings:
    wanted = {tuple(str(row[key]) for key in keys): {k: v for k, v in row.items() if k not in keys} for row in rows}
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, restkey="a cell beyond the last column", restval=""):
            which = tuple(row.pop(key, "") for key in keys)
            where = f"{path.name} {which}"
            yield from compare(where, row, wanted.pop(which)) if which in wanted else [f"{where}: extra row"]
    yield from (f"{path.name} {which}: missing row" for which in wanted)


def compare_hashes(record: Path) -> Findings:
    listed = {line[66:]: line[:64] for line in (record / "SHA256SUMS").read_text(encoding="utf-8").splitlines()}
    for path in sorted(record.rglob("*")):
        name = path.relative_to(record).as_posix()
        if path.is_file() and name != "SHA256SUMS" and CLUTTER.isdisjoint(name.split("/")):
            matches = hashlib.sha256(path.read_bytes()).hexdigest() == listed.pop(name, None)
            yield None if matches else f"{record.name}/{name}: does not match SHA256SUMS"
    yield from (f"{record.name}/{name}: missing" for name in listed)


def audit(record: Path) -> Findings:
    yield from compare_hashes(record)
    study = {"format": 1} | read_json(record / "study.json")
    if study["format"] not in (1, 2):
        raise ValueError(f"this audit knows formats 1 and 2, not {study['format']!r}")
    if not study["pool"]:
        raise ValueError("this study pools no other record; use sealed.py")
    sealed, pooled = record.parent / study["pool"]["record"], study["pool"]["attacker"]
    yield from compare_hashes(sealed)
    facts = [read_json(record / f"scores/seed-{seed}.json") for seed in study["seeds"]]
    scores = [read_scores(record, seed) for seed in study["seeds"]]
    if study.get("secrets") or any(known.get("secrets") for known in facts):
        raise ValueError("this audit does not recompute secrets")
    earlier = [read_scores(sealed, seed) for seed in read_json(sealed / "study.json")["seeds"]]
    first, second = study["primary"]
    for seed, known in zip(study["seeds"], facts, strict=True):
        for name in known["arms"]:
            if not 0 <= (share := linkage(study, known, name)) <= 1:
                yield f"seed-{seed}.json: linkage of {name} is {share}, outside 0..1"

    def gap(key: str, seeds: list[Scores] = scores) -> np.ndarray:
        return np.array([seed[f"{second}/{key}"] - seed[f"{first}/{key}"] for seed in seeds])

    def under_counted(arm: str, score: str) -> np.ndarray:
        attackers = [counted_attacker(study, known["arms"][arm]) for known in facts]
        return np.array([seed[f"{arm}/{name}/{score}"] for seed, name in zip(scores, attackers, strict=True)])

    tables = {("accuracy", ""): -100 * gap("correct"), ("nll", ""): gap("nll")}
    tables |= {("leak", name): gap(f"{name}/psnr") for name in study["attackers"]}
    for metric, score in (("leak", "psnr"), ("ssim", "ssim")):
        tables[metric, "counted"] = under_counted(second, score) - under_counted(first, score)
    tables["leak", f"{pooled} pooled"] = gap(f"{pooled}/psnr", earlier + scores)
    groups = scores[0].get("groups")
    if not all(np.array_equal(seed.get("groups"), groups) for seed in scores):
        raise ValueError("groups differs between the seeds")
    arms = [row for seed in zip(study["seeds"], facts, scores, strict=True) for row in arm_rows(study, *seed)]
    summary = {arm: summary_row(arms, arm) for arm in dict.fromkeys(row["arm"] for row in arms)}
    failed = any(summary[arm].get("attack_failed", 0) >= 0.5 for arm in (first, second))
    found, results = estimates(tables, groups, study["format"]), checks(study, facts, arms)
    reading, verdict = conclusions(study, found, "failed" not in results.values(), failed)

    columns = ("first", "second", "metric", "attacker", "interval")
    comparisons = [dict(zip(columns, (first, second, *key), strict=True)) | row for key, row in found.items()]
    files = (
        ("arms.csv", ("seed", "arm", "attacker"), arms),
        ("tables/summary.csv", ("arm",), list(summary.values())),
        ("tables/probes.csv", ("seed", "arm"), []),
        ("tables/checks.csv", ("check",), [{"check": check, "result": said} for check, said in results.items()]),
        ("tables/comparisons.csv", columns, comparisons),
        ("readings.csv", ("first", "second"), [reading]),
    )
    for name, keys, rows in files:
        yield from compare_table(record / name, keys, rows)
    extra = set(record.glob("tables/*.csv")) - {record / name for name, _, _ in files}
    yield from (f"{path.name}: extra table" for path in sorted(extra))
    shown = read_json(record / "verdict.json")
    for rule, outcomes in (shown.pop("outcomes") or {}).items():
        shown |= {f"outcomes.{rule}.{kind}": outcome for kind, outcome in (outcomes or {}).items()}
    yield from compare("verdict.json", shown, verdict)
    if verdict["valid"] and failed != ("attack failed" in shown["sentence"]):
        yield f"verdict.json: sentence does not fit an attack that {'failed' if failed else 'did not fail'}"


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit("usage: python tests/audit/replication.py RECORD_FOLDER")
    values = faults = 0
    try:
        for finding in audit(Path(sys.argv[1]).resolve()):
            values += 1
            if finding:
                faults += 1
                print(finding)
    except FileNotFoundError as error:
        sys.exit(f"cannot finish the audit: {error.filename} is missing")
    except KeyError as error:
        sys.exit(f"cannot finish the audit: the record lacks {error}")
    except (OSError, ValueError, TypeError, IndexError, csv.Error) as error:
        sys.exit(f"cannot finish the audit: {error}")
    print(f"{values} values recomputed, {faults} disagree")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
