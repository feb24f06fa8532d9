"""Text, tables and figures in notebooks. A named output can be lifted into the report and the paper."""

import base64
import io
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from IPython.display import display
from PIL import Image

from equalbits import files
from equalbits.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# column: heading and format
COLUMNS = {
    "seed": ("seed", "d"),
    "seed_count": ("seeds", "d"),
    "bits": ("bits", ",.0f"),
    "mean_bits": ("mean bits", ",.0f"),
    "client_ms": ("client (ms)", ".2f"),
    "accuracy": ("accuracy", ".2%"),
    "nll": ("log loss (nats)", ".3f"),
    "psnr": ("PSNR (dB)", ".3f"),
    "ssim": ("SSIM", ".3f"),
    "excess": ("leakage (dB)", "z.3f"),
    "explained": ("1 − MSE/MSE(F0)", "z.3f"),
    "pooled_psnr": ("pooled PSNR (dB)", ".3f"),
    "ceiling": ("ceiling (dB)", ".3f"),
    "tail": ("tail", ".1%"),
    "linkage": ("linkage", ".1%"),
    "median_rank": ("median rank", ",.0f"),
    "ranked_first": ("ranked first", ".2%"),
    "client_macs": ("client MACs", ",.0f"),
    "server_macs": ("server MACs", ",.0f"),
    "dev_accuracy": ("dev accuracy", ".4f"),
    "dev_nll": ("dev log loss", ".3f"),
    "dev_psnr": ("dev PSNR (dB)", ".3f"),
    "rate": ("peak rate", "g"),
    "decay": ("weight decay", "g"),
    "warm_up": ("warm-up epochs", "d"),
    "probability": ("probability", ".1%"),
    "temperature": ("temperature", ".2f"),
    "d_accuracy": ("accuracy gained (points)", "+z.2f"),
    "d_leak": ("leakage saved (dB)", "+z.3f"),
    "d_nll": ("log loss saved (nats)", "+z.3f"),
    "d_ssim": ("SSIM saved", "+z.4f"),
    "wins_on_nll": ("wins on log loss", ""),
    "ssim_outcome": ("outcome on SSIM", ""),
    "flip": ("mirroring read", ".1%"),
    "brightness": ("brightness read, above the label", "+z.1%"),
    "membership": ("membership (AUROC)", ".3f"),
    "time (ms)": ("time (ms)", ",.2f"),
    "arithmetic (MMAC)": ("arithmetic (MMAC)", ",.1f"),
    "db_per_point": ("dB a point", ".3f"),
}


def escape(text: str) -> str:
    """Users' names stay text: nothing in them is Markdown, HTML or mathematics."""
    return re.sub(r"([\\`*_\[\]<>|$~&#])", r"\\\1", text)


def _cell(value: Any, column: str) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str) or pd.isna(value):
        return value if isinstance(value, str) else ""
    return format(value, COLUMNS.get(column, ("", "," if isinstance(value, int) else "z.3f"))[1])


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """A table as text, under its headings and without its empty columns."""
    headings = {
        column: COLUMNS.get(column, [column.replace("_", " ")])[0] for column in table.dropna(axis=1, how="all")
    }
    return pd.DataFrame(
        {text: [_cell(value, name) for value in table[name].tolist()] for name, text in headings.items()}
    )


def secrets(summary: pd.DataFrame) -> pd.DataFrame:
    """The summary of the secrets, in words and percentages."""

    def shares(column: str) -> pd.Series:
        return summary[column].map("{:.0%}".format)

    found = {"secret": summary["secret"], "arm": summary["arm"], "read rightly": shares("accuracy")}
    found |= {"95% interval": shares("low") + " to " + shares("high"), "from the label alone": shares("baseline")}
    found |= {"by chance": shares("chance"), "at the most": shares("ceiling").replace("nan%", "no ceiling")}
    return pd.DataFrame(found | {"images left out": (summary["empty"] + summary["unseen"]).round().astype(int)})


def with_ceilings(summary: pd.DataFrame) -> pd.DataFrame:
    """The summary, saying in words where an arm has no ceiling."""
    if "ceiling" not in summary:
        return summary
    blank = summary["ceiling"].isna() & summary["accuracy"].notna()
    return summary.assign(ceiling=summary["ceiling"].astype(object).mask(blank, "no ceiling"))


def is_numeric(column: pd.Series) -> bool:
    return bool(column.str.fullmatch(r"([-+−\d.,%() ]|to|no ceiling|attack failed|not attacked)*").all())


def plain(text: pd.DataFrame) -> str:
    """A table of text for the terminal."""
    columns = [
        [(cell.rjust if is_numeric(text[name]) else cell.ljust)(max(map(len, cells))) for cell in cells]
        for name, cells in ((name, [name, *text[name]]) for name in text)
    ]
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def markdown(table: pd.DataFrame) -> str:
    text = formatted(table).map(escape)
    # Pandoc shares out the page's width in proportion to the dashes.
    widths = [max(*map(len, text[column]), *map(len, column.split())) + 2 for column in text]
    numeric = [is_numeric(text[column]) for column in text]
    rule = [
        "-" * min(w, 40) + ":" if right else ":" + "-" * min(w, 40) for w, right in zip(widths, numeric, strict=True)
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in [list(text), rule, *text.to_numpy().tolist()])


def _display(text: str, name: str | None) -> None:
    display({"text/markdown": text}, metadata={"name": name} if name else {}, raw=True)


def say(*sentences: str, name: str | None = None) -> None:
    if any(sentences):
        _display(escape(" ".join(filter(None, sentences))), name)


def table(rows: pd.DataFrame | list[dict[str, Any]], columns: str = "", name: str | None = None) -> None:
    """Show a table, or those of the space-separated `columns` that it has."""
    if not (rows := pd.DataFrame(rows)).empty:
        _display(markdown(rows[[column for column in columns.split() or rows if column in rows]]), name)


def figure(drawn: "Figure", name: str, alt: str, dpi: int = 100) -> None:
    full, light = io.BytesIO(), io.BytesIO()
    photos = any(axes.images for axes in drawn.axes)
    drawn.savefig(
        full, format="png", dpi=dpi, bbox_inches="tight" if photos else None, pil_kwargs={"compress_level": 0}
    )
    # A palette keeps the committed notebooks at a third of the size. Photographs and thin lines each need their own.
    method = Image.Quantize.MEDIANCUT if photos else Image.Quantize.MAXCOVERAGE
    Image.open(full).convert("RGB").quantize(256, method).save(light, "png")
    bundle = {"image/png": base64.b64encode(light.getvalue()).decode(), "text/plain": alt}
    display(bundle, metadata={"name": name, "image/png": {"width": 640, "alt": alt}}, raw=True)


def output(notebook: Path, name: str) -> dict[str, Any]:
    """The data of an executed notebook's output of this name, or nothing."""
    outputs = (output for cell in files.read_json(notebook)["cells"] for output in cell.get("outputs", []))
    return next((output["data"] for output in outputs if output.get("metadata", {}).get("name") == name), {})


def heading(study: Study, seed: int | None = None) -> None:
    seeds = f"seed {seed}" if seed is not None else f"seeds {', '.join(map(str, study.seeds))}"
    say(f"Study {study.name}, {seeds}.", study.title and f"{study.title.rstrip('.')}.", study.caveat)
