"""The report: one page for the person who must decide. Its prose and layout are in page.html."""

import base64
import re
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from equalbits import files, paths
from equalbits.analysis import checks, tables, verdict
from equalbits.report import figures, finding, show, words


def _costs(summary: pd.DataFrame) -> pd.DataFrame:
    rows = summary.assign(beaten=tables.beaten_by(summary).replace("", "none")).dropna(subset="accuracy")
    shown = {"message": rows["arm"], "time (ms)": rows.get("client_ms"), "arithmetic (MMAC)": rows["client_macs"] / 1e6}
    return show.formatted(pd.DataFrame(shown | {"beaten by": rows["beaten"]}))


def _pairs(found: finding.Finding, comparisons: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for first, second in [found.study["primary"], *found.study["secondary"]]:
        measured = verdict.measured(comparisons, [first, second], found.decided["interval"])
        accuracy = measured[finding.ACCURACY.key]
        leak = None if {first, second} & {*found.failed} else measured.get(finding.LEAKAGE.key)
        rows.append(
            {
                "pair": f"{first} against {second}",
                "accuracy (points)": words.change("accuracy", accuracy.mean, accuracy.low, accuracy.high),
                "leakage (dB)": words.change("leak", leak.mean, leak.low, leak.high) if leak else "",
                "reading": finding.winners(first, second, accuracy, leak) if found.decided["valid"] else "none",
            }
        )
    return pd.DataFrame(rows)


def _columns(rows: pd.DataFrame, names: str) -> pd.DataFrame:
    return show.formatted(rows.reindex(columns=["arm", *names.split()]).rename(columns={"arm": "message"}))


def _probes(probed: pd.DataFrame) -> pd.DataFrame:
    return _columns(probed.groupby("arm", sort=False).mean().reset_index(), "flip brightness membership")


def write(folder: Path) -> None:
    """The page shows the first seed's images only if the notebook beside it does."""
    study, decided = (files.read_json(folder / f"{name}.json") for name in ("study", "verdict"))
    summary, comparisons, checked = (tables.read(folder, name) for name in ("summary", "comparisons", "checks"))
    facts, told = tables.load_facts(folder), tables.read_if_any(folder, "secrets_summary")
    found, attackers = (
        finding.Finding(decided, study, summary, comparisons),
        f"seed-{study['seeds'][0]}/{paths.ATTACKERS}",
    )
    attacked = found.summary.dropna(subset="psnr")
    panel, credit = (show.output(folder / f"{attackers}.ipynb", name) for name in ("panel", "credit"))
    parts: dict[str, Any] = {
        "study": study,
        "data": facts[0]["data"],
        "finding": found,
        "told": found.secrets(told),
        "warnings": checks.warnings(facts, checked, found.failed),
        "commonest": checks.commonest(facts),
        "chart": base64.b64encode(figures.svg(figures.tradeoff(summary, decided["caveat"]))).decode(),
        "attackers": attackers,
        "panel": "".join(panel.get("image/png", "")),
        "credit": re.sub(r"\\(.)", r"\1", "".join(credit.get("text/markdown", ""))),
        "secrets": show.secrets(told) if len(told) else told,
        "arms": words.arms(summary, study, in_detail=True),
        "costs": _costs(summary),
        "pairs": _pairs(found, comparisons),
        "attacks": _columns(show.with_ceilings(attacked), "attacker tail pooled_psnr ceiling"),
        "matches": _columns(found.summary, "linkage median_rank feature_distance"),
        "probes": _probes(tables.read(folder, "probes")),
        "checks": checked[["claim", "result", "detail"]].rename(columns={"claim": "check"}),
    }
    template = jinja2.Template(
        Path(__file__).with_suffix(".html").read_text("utf-8"), autoescape=True, trim_blocks=True
    )
    files.write(folder / "report.html", template.render(parts, words=words, paths=paths, is_number=show.is_numeric))
