"""What a record or a part may show of someone's own images. A run shows everything, and stays private."""

import json
import re
from pathlib import Path

from equalbits import files, paths
from equalbits.report import page

CHARTS = {"learning", "calibration", "bootstrap", "seeds", "tradeoff", "saturation"}  # figures that hold no image
PICTURES = {
    "features",
    "fields",
    "message",
    "answer",
    "panel",
    "floors",
    "credit",
}  # outputs that show an image or its message


def _shown(output: dict, pictures: bool) -> bool:
    """Only what the notebooks themselves display. What a user's code prints or draws could be anything."""
    name = output.get("metadata", {}).get("name")
    return pictures if name in PICTURES else name in CHARTS or output.get("data", {}).keys() == {"text/markdown"}


def _replaced(text: str, cuts: dict[str, str]) -> str:
    """Markdown and JSON may have put backslashes before any letter."""
    for whole, cut in sorted(cuts.items(), key=lambda pair: -len(pair[0])):
        text = re.sub("".join(rf"\\*{re.escape(letter)}" for letter in whole), lambda _, cut=cut: cut, text)  # type: ignore[misc]
    return text


def _shorten_paths(folder: Path) -> None:
    """Options are the user's own, and may be paths of their machine. They stand in settings, facts and tables."""
    study = files.read_json(folder / "study.json")
    options = json.dumps([study["arms"], study["attackers"]], ensure_ascii=False)
    found = re.findall(r'"(~?/[^"]+/)[^"/]+/?"', options)
    cuts = {form: "" for home in found for form in (home, json.dumps(home)[1:-1].replace("\\", ""))}
    for path in (path for ending in ("json", "csv", "ipynb") if cuts for path in folder.rglob(f"*.{ending}")):
        files.write(path, _replaced(path.read_text("utf-8"), cuts))


def redact(folder: Path, pictures: bool) -> None:
    """Take the names of files, and the pictures unless they are wanted, out of a copy of a run's files."""
    cuts: dict[str, str] = {}
    for path in folder.glob("scores/*.json"):
        facts = files.read_json(path)
        cuts |= {note: f"{note.partition(':')[0]}." for note in facts["data"]["notes"] if ":" in note}
        facts["data"]["notes"] = [cuts.get(note, note) for note in facts["data"]["notes"]]
        files.write_json(path, facts)
    for path in folder.rglob("*.ipynb"):
        notebook = files.read_json(path)
        for cell in (cell for cell in notebook["cells"] if "outputs" in cell):
            cell["outputs"] = [output for output in cell["outputs"] if _shown(output, pictures)]
            for data in (output["data"] for output in cell["outputs"] if "text/markdown" in output["data"]):
                data["text/markdown"] = _replaced("".join(data["text/markdown"]), cuts)
        files.write(path, json.dumps(notebook, indent=1, ensure_ascii=False) + "\n")
    _shorten_paths(folder)
    if (folder / f"{paths.VERDICT}.ipynb").exists():
        page.write(folder)
