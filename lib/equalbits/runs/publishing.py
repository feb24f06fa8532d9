"""What a record or a part may show of someone's own images. A run shows everything, and stays private."""

import json
import re
from pathlib import Path

from equalbits import files, paths
from equalbits.report import page

CHARTS = {"learning", "calibration", "bootstrap", "seeds", "tradeoff", "saturation"}  # figures that hold no image
PICTURES = {"features", "fields", "message", "answer", "panel", "floors"}  # outputs that show an image or its message


def _shown(output: dict, pictures: bool) -> bool:
    """Only what the notebooks themselves display. What a user's code prints or draws could be anything."""
    name = output.get("metadata", {}).get("name")
    return pictures if name in PICTURES else name in CHARTS or output.get("data", {}).keys() == {"text/markdown"}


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
                text = "".join(data["text/markdown"])
                for note, cut in cuts.items():
                    text = re.sub("".join(rf"\\?{re.escape(letter)}" for letter in note), cut, text)  # as escaped
                data["text/markdown"] = text
        files.write(path, json.dumps(notebook, indent=1, ensure_ascii=False) + "\n")
    if (folder / f"{paths.VERDICT}.ipynb").exists():
        page.write(folder, files.read_json(folder / "study.json")["name"])
