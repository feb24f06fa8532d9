"""A pretrained model as a split model: one of timm's by name, or the one that a user's function returns."""

import copy
import functools
import math
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from equalbits.datasets.images import Size
from equalbits.files import Refusal
from equalbits.models import cutting
from equalbits.models.layers import Average
from equalbits.models.split import SplitModel
from equalbits.study.plugins import OwnCode, blamed, own_code
from equalbits.train import Job, Loader, Recipe, seeded


def code_of(reference: str) -> OwnCode | None:
    with blamed("network.model"):
        return None if reference.startswith("timm/") else own_code(Path(reference.rpartition(":")[0]))


@functools.lru_cache(maxsize=2)
def _load(reference: str, code: OwnCode | None, size: Size | None) -> nn.Module:
    with blamed(f"Model {Path(reference).name}", code), seeded(Path(reference).name):
        if code:
            model = getattr(code.module, reference.rpartition(":")[2])()
            if not isinstance(model, nn.Module):
                raise ValueError(f"the function must return a torch.nn.Module, not {type(model).__name__}")
        else:
            warnings.filterwarnings("ignore", "IProgress not found")  # the hub's progress bar, in a notebook
            import timm  # seconds to import, and only these models need it

            if not (
                settings := timm.is_model(name := reference.removeprefix("timm/")) and timm.get_pretrained_cfg(name)
            ):
                raise ValueError("timm has no pretrained model of that name")
            resized: dict = {"img_size": size} if size and settings.fixed_input_size else {}
            model = timm.create_model(name, pretrained=True, num_classes=0, **resized)
        return model.cpu().float().eval().requires_grad_(False)


def load(reference: str, size: Size | None = None) -> nn.Module:
    """The model as its maker gives it. Nothing may change it, since it is kept for the next call."""
    return _load(reference, code_of(reference), size)


def own_size(reference: str) -> Size:
    return tuple(getattr(load(reference), "pretrained_cfg", {}).get("input_size", (3, 224, 224))[1:])


def network(reference: str, layer: str | None, classes: int, size: Size) -> SplitModel:
    """The model cut after `layer`, with its own preprocessing and a new classifier. With None, it is all tail."""
    model, one = copy.deepcopy(load(reference, size)), torch.zeros(1, 3, *size)
    with blamed(f"Model {Path(reference).name} at {size[0]}×{size[1]} pixels", code_of(reference)):
        traced = cutting.trace(model, layer or "")
        cuts, features = {} if layer is None else cutting.cuts(traced, one), traced(one)
        if layer is not None and layer not in cuts:
            rows = (
                f"  {name:20} {'×'.join(map(str, cut.shape)):>13} {32 * math.prod(cut.shape):>14,} {cut.share:>11.0%}"
                for name, cut in cuts.items()
            )
            head = f"  {'cut':20} {'shape':>13} {'float32 bits':>14} {'arithmetic':>11}"
            fault = "name a layer" if layer.isdigit() else f"the model cannot be cut after {layer!r}"
            raise Refusal("\n".join([f"network.cut: {fault}. Choose from:", head, *rows]))
        if not isinstance(features, torch.Tensor) or features.ndim not in (2, 4):
            raise ValueError("it must return logits, a vector of features or a map for each image")
        front, back = (nn.Identity(), traced) if layer is None else cutting.halves(traced, cuts[layer].node)
        pooling = [Average()] if features.ndim == 4 else []
        split = SplitModel([front], [back, *pooling, nn.Linear(features.shape[1], classes)], size)
    preprocessing = getattr(model, "pretrained_cfg", {})
    split.standardise.mean[:] = torch.tensor(preprocessing.get("mean", 0.0))
    split.standardise.sd[:] = torch.tensor(preprocessing.get("std", 1.0))
    split.pretrained = True
    return split


def classifier_job(
    name: str, classifier: nn.Module, recipe: Recipe, task: tuple[Tensor, Tensor], dev: tuple[Tensor, ...] = ()
) -> Job:
    """Train a classifier on a frozen model's features and their labels. With `dev`, its best epoch there is kept."""

    def loss(features: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(classifier(features), labels)

    batches = Loader(name, len(task[0]), lambda rows, _: (task[0][rows], task[1][rows]))
    return Job(name, classifier, recipe, batches, loss, (lambda: loss(*dev).item()) if dev else None)
