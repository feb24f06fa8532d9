"""Cutting any model in two after a named layer."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils.flop_counter import FlopCounterMode


class Whole(nn.Module):
    """A model that is called with its input alone, so that tracing takes its other arguments as their defaults."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)


class _Outline(fx.Tracer):
    """Opens only the model, its containers and the way to one layer. All other code runs untraced."""

    def __init__(self, layer: str) -> None:
        super().__init__()
        self.layer = f"model.{layer}"

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        on_the_way = name == "model" or self.layer.startswith(f"{name}.")
        return not (on_the_way or type(module) is nn.Sequential)


@dataclass
class Cut:
    node: fx.Node
    shape: tuple[int, ...]
    share: float  # of the model's arithmetic, that the client does


def trace(model: nn.Module, layer: str) -> fx.GraphModule:
    """The model up to the features that its classifier reads, if its last step is a linear one."""
    traced = fx.GraphModule(whole := Whole(model).eval(), _Outline(layer).trace(whole))
    last: Any = traced.graph.output_node().args[0]
    if getattr(last, "op", None) == "call_module" and isinstance(traced.get_submodule(last.target), nn.Linear):
        last.replace_all_uses_with(last.args[0])
        traced.graph.erase_node(last)
    traced.recompile()
    return traced


@torch.no_grad()
def cuts(traced: fx.GraphModule, one: Tensor) -> dict[str, Cut]:
    """Each layer or block whose output is a map or tokens, and is all that the rest of the model needs."""
    found, live, done = dict[str, Cut](), set[fx.Node](), set[fx.Node]()

    class Walk(fx.Interpreter):
        def run_node(self, node: fx.Node) -> Any:
            value = super().run_node(node)
            done.add(node)
            live.update([node] if node.op == "placeholder" or live & set(node.all_input_nodes) else [])
            live.difference_update([each for each in live if set(each.users) <= done])
            if live == {node} and isinstance(value, Tensor) and value.ndim in (3, 4):
                for name, _ in node.meta.get("nn_module_stack", {}).values():  # a block ends with its last layer
                    found[name.removeprefix("model.")] = Cut(node, tuple(value.shape[1:]), counter.get_total_flops())
            return value

    with FlopCounterMode(display=False) as counter:
        Walk(traced).run(one)
    found.pop("model", None)
    return {
        name: Cut(cut.node, cut.shape, cut.share / max(1, counter.get_total_flops())) for name, cut in found.items()
    }


def halves(traced: fx.GraphModule, cut: fx.Node) -> tuple[nn.Module, nn.Module]:
    """The steps up to a cut, and those after it. Each has only its own weights."""

    def steps(start: fx.Node, end: Any) -> nn.Module:
        graph = fx.Graph()
        copies = {start: graph.placeholder("x")}
        needed, waiting = set(), [end]
        while waiting:
            if (node := waiting.pop()) is not start and node not in needed:
                needed.add(node)
                waiting += node.all_input_nodes
        for node in (node for node in traced.graph.nodes if node in needed):
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(copies[end])
        return fx.GraphModule(traced, graph)

    return steps(next(iter(traced.graph.nodes)), cut), steps(cut, traced.graph.output_node().args[0])
