"""`equalbits export`: one arm as two ONNX graphs and a description of the bytes between them."""

import contextlib
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx_ir import DataType
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from PIL import Image
from torch import Tensor, nn

from equalbits import files, paths, wire
from equalbits.codecs.alternatives import HINT, Cascade, Picture
from equalbits.codecs.arms import Arm
from equalbits.codecs.quantise import FLOAT
from equalbits.deploy import runtime
from equalbits.files import Refusal
from equalbits.runs import notebook, record
from equalbits.runs.cache import Cache
from equalbits.runs.run import SETTINGS, Run
from equalbits.runs.saved import Saved
from equalbits.train.device import on_cpu

CHECKED = 500  # dev images, at most
ORDER = "The fields in this order, each most significant bit first, with no gaps. Zeros fill the last byte."


class Graph(nn.Module):
    """A function, with the modules whose weights it may use."""

    def __init__(self, function: Callable[[Tensor], Tensor], *parts: nn.Module | None) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(part for part in parts if part is not None)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter talks at length of matters that are not the user's."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _write(arm: Arm, function: Callable[[Tensor], Tensor], example: Tensor, names: str, path: Path) -> Any:
    setup, (given, result) = arm.codec.setup, names.split()
    graph = Graph(function, arm.front, arm.codec, setup.network, setup.server).eval()
    with _quiet(), torch.no_grad():
        try:
            program = torch.onnx.export(graph, (example,), input_names=[given], output_names=[result], verbose=False)
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise ValueError(f"its {path.stem} cannot be written as ONNX ({cause})") from None
        assert program is not None
        ClearMetadataAndDocStringPass()(program.model)  # these name files of this machine
        program.save(path, external_data=False)
    return program.model.graph.outputs[0].dtype


def write(arm: Arm, temperature: float, classes: list[str], image: np.ndarray, folder: Path) -> dict[str, Any]:
    """Write an arm's two graphs, traced on one image, and its message.json."""
    codec, one, more = arm.codec, torch.tensor(image[None]), dict[str, Any]()
    picture = codec.long if isinstance(codec, Cascade) else codec if isinstance(codec, Picture) else None

    def chances(logits: Tensor) -> Tensor:
        return (logits / temperature).softmax(1)

    with arm.blamed():
        if picture:
            form, floats = picture.format, False
            more["picture"] = {"format": picture.kind, "cap": form.cap, "side": form.side, "layout": form.layout}
            more["picture"]["sizes"] = [form.scaled(side) for side in form.sides]
            if isinstance(codec, Cascade):
                more["short_answers"] = chances(codec.table).tolist()
                more["hint"] = float(np.exp(HINT / temperature))
                _write(arm, codec.first, one, "image fields", folder / "client.onnx")
            else:
                _write(arm, torch.clone, one, "image picture", folder / "client.onnx")
            server = lambda pixels: chances(picture.serve(pixels.permute(0, 3, 1, 2)))  # noqa: E731
            _write(arm, server, one, "picture probabilities", folder / "server.onnx")
        else:
            if codec.varies and any(width % 8 for width in codec.widths):
                raise ValueError("its messages may stop early, so each field must be whole bytes to be exported")
            kind = _write(arm, lambda x: codec.encode(arm.front(x)), one, "image fields", folder / "client.onnx")
            floats = kind == DataType.FLOAT and set(codec.widths) == {FLOAT}
            fields = torch.zeros(1, len(codec.widths), dtype=torch.float32 if floats else torch.long)
            server = lambda fields: chances(codec.serve(codec.decode(fields).float()))  # noqa: E731
            _write(arm, server, fields, "fields probabilities", folder / "server.onnx")
        described = zip(codec.meanings(), codec.widths, codec.values(), strict=True)
        least = codec.widths[0] * bool(picture) if codec.varies else arm.bits
        message = {
            "format": runtime.FORMAT,
            "arm": arm.name,
            "description": codec.describe(),
            "classes": classes,
            "size": image.shape[:2],
            "bits": arm.bits,
            "bytes": [-(-least // 8), -(-arm.bits // 8)],
            "order": ORDER,
            **more,
            "sha256": {side: files.sha256(folder / f"{side}.onnx") for side in ("client", "server")},
            "fields": [
                {"meaning": meaning, "width": width, "type": "float32" if floats else "unsigned", "values": values}
                for meaning, width, values in described
            ],
        }
    files.write_json(folder / "message.json", message)
    return message


def check(arm: Arm, folder: Path, images: np.ndarray, sent: wire.Messages) -> dict[str, int]:
    """How often an export's bytes are not those that the arm sent for these images, and its answer not the arm's."""
    exported, fields = runtime.load(folder), sent[: len(images)]
    ours = [exported.encode(Image.fromarray(image)) for image in images]
    theirs = [wire.Messages.of(row[None], *arm.format).stream.tobytes() for row in fields]
    answers = arm.answer(wire.Messages.of(fields, *arm.format))[0].argmax(1)
    return {
        "images": len(images),
        "messages_differ": sum(a != b for a, b in zip(ours, theirs, strict=True)),
        "answers_differ": int((np.array([exported.serve(message).argmax() for message in ours]) != answers).sum()),
    }


def _opened(source: str, scratch: Path) -> Run:
    """A run is read as a record is, whatever code made it: the check holds its weights to the messages that it sent."""
    places = [Path(source), *(paths.outputs() / home / paths.slug(Path(source).stem) for home in ("runs", ""))]
    if not (folder := next((place for place in places if (place / "verdict.json").exists()), None)):
        raise Refusal(f"{source} is neither a finished run nor a record. Give the folder of one.")
    if (folder / record.SUMS).exists() or not (folder / SETTINGS).exists():
        return notebook.review(folder, paths.SERVER, str(scratch))
    run = Run.stored(folder)
    run.stage, run.record = paths.SERVER, run.folder
    return run


@on_cpu()
def export(source: str, name: str, target: Path, seed: int | None = None) -> dict[str, int]:
    """Export an arm of a run or a record, from its first seed unless one is given. Returns what the check found."""
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise Refusal(f"{paths.shown(target)} exists. Choose a new or empty folder for --to.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".exporting-", dir=target.parent) as scratch:
        run, draft = _opened(source, Path(scratch, "review")), Path(scratch, "export")
        seed = run.study.seeds[0] if seed is None else run.study.among([seed])[0]
        if name not in (names := run.study.arms_of(seed)):
            raise Refusal(f"{run.study.name} has no arm {name}. Choose from {', '.join(names)}.")
        saved, facts = Saved(Cache(run, seed)), files.read_json(run.inputs / f"scores/seed-{seed}.json")
        arm, data, images = saved.arm(name), saved.plan.data, saved.plan.data.dev.images[:CHECKED]
        if name not in facts["arms"] or data.digest != facts["data"]["digest"]:
            raise Refusal(f"{source} has changed since it was finished. Finish it with `equalbits run`.")
        draft.mkdir()
        message = write(arm, facts["arms"][name]["temperature"], data.classes, images[0], draft)
        checked = check(arm, draft, images, saved.messages(name, "dev"))
        files.write_json(draft / "message.json", {"checked_on_dev": checked} | message)
        draft.replace(target)
    return checked
