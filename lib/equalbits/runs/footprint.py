"""The memory that one seed will need, estimated from a rehearsal on a few images."""

import torch
from torch import Tensor

from equalbits import memory
from equalbits.codecs.arms import Arm, batch_size
from equalbits.runs.plan import Plan


def _activations(arm: Arm, images: Tensor) -> float:
    """The bytes for each image that an arm's training pass keeps for its gradients."""

    def kept(count: int) -> int:
        sizes = {}

        def note(tensor: Tensor) -> None:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            held.append(tensor)  # or its address could be used again

        held: list[Tensor] = []
        with arm.blamed(), torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda _: images):
            arm.codec(arm.trained_behind(images[:count]))
        return sum(sizes.values())

    return kept(3) - kept(2)


def check(plan: Plan, arm: Arm, images: Tensor, decoded: Tensor) -> None:
    """Refuse an arm whose training or attack cannot fit beside the images. `decoded` is one message."""
    study, sizes, image = plan.study, plan.data.sizes, images[0].nbytes
    held = image * sum(sizes.values())
    if arm.trains and not arm.own:
        weights = sum(weight.nbytes for weight in arm.learned.parameters())
        batch = min(sizes["task"], batch_size(plan.untrained))
        cure = "Lower `size`, cut the model later, or choose a smaller model or head"
        memory.require(held + 4 * weights + batch * _activations(arm, images), f"Training {arm.name}", cure)
    for attack in plan.attacks(arm.name):
        pairs = sizes["aux"] * (1 + study.mirrors + attack.attacker.queries)
        needed = (decoded.nbytes + image) * (pairs + sizes["dev"] + sizes["test"])
        memory.require(
            held + needed, attack.title, "Use fewer images or queries, a lower `size` or cap, or a later cut"
        )
