"""All that can be refused before any training, and the list of what would train."""

import numpy as np

from equalbits.arms import Splits
from equalbits.attack import Attempt, Pairs
from equalbits.data import Split
from equalbits.device import infer, on_cpu, resident
from equalbits.files import Refusal
from equalbits.layers import Norm
from equalbits.network import Network
from equalbits.plan import Plan
from equalbits.run import Run
from equalbits.units import Unit
from equalbits.wire import identities

REHEARSAL = 256  # images


def _settle(network: Network, images: np.ndarray) -> None:
    """Give an untrained network's BatchNorm these images' statistics, without which its features hardly vary."""
    for layer in network.modules():
        if isinstance(layer, Norm):
            layer.momentum = 1.0
    infer(network.train(), images, chunk=len(images))
    network.eval()


def _rehearse(plan: Plan, name: str, splits: Splits) -> None:
    """Take an untrained copy of an arm through fitting, the wire and the server."""
    arm = plan.build(name, plan.candidates(name)[0], plan.stand_in)
    macs, most = arm.fit(None, splits)["client_macs"], plan.study.max_client_macs
    if most and macs > most:
        raise Refusal(f"Arm {name}: its client takes {macs:,} MACs, over max_client_macs of {most:,}; shrink it.")
    features = splits.through(arm.client).dev.features
    sent, own = arm.transmit(features), ":" in plan.study.arms[name].codec
    pairs, training = Pairs(arm.received(sent), resident(splits.dev.split.images)), arm.training
    with arm.blamed():
        if own and len(pairs.messages.cpu().unique(dim=0)) <= identities(sent.bits()).max():
            raise ValueError("`decode` gives different messages the same value, which hides bits from the attackers")
        shaped = training.adversary or training.decorrelate or training.leak or training.end_to_end
        if shaped and not arm.codec(features[:2].clone().requires_grad_())[0].requires_grad:
            raise ValueError("its training options need a `forward` that lets gradients through the message")
    for attack in plan.attacks(name):
        kind, code = plan.attacker(attack)
        if ":" in attack.attacker.model or attack.attacker.options:
            read = Pairs(resident(sent.bits()), pairs.images) if kind.reads_bits else pairs
            Attempt(f"Attacker {attack.name}", kind, attack, read, read, pairs.images, plan.seed, code)


@on_cpu()
def check(run: Run) -> None:
    plan, study = Plan(run, guess=True), run.study
    for names in (plan.arms, *([attack.name for attack in plan.attacks(arm)] for arm in plan.arms)):
        folded = [name.casefold() for name in names]
        if clashes := [name for name in names if folded.count(name.casefold()) > 1]:
            raise Refusal(f"{' and '.join(clashes)} would share their files; rename one.")
    last = Plan(run, study.seeds[-1], guess=True)
    for name in study.primary:
        attackers = [attack.name for attack in last.attacks(name)]
        if not attackers or study.leakage not in ("strongest", *attackers):
            raise Refusal(f"primary: {name} lacks its attacker in some seed; see `arms` and `first_seed_only` there.")
    task = plan.data.task
    rows = np.linspace(0, len(task.images) - 1, REHEARSAL).astype(int)
    few = Split(task.images[rows], None if task.labels is None else task.labels[rows])
    _settle(plan.stand_in, few.images)
    splits = Splits.of(plan.stand_in.client, few, few)
    for name in plan.arms:
        for options in plan.candidates(name):
            plan.outline(name, options)
        _rehearse(plan, name, splits)


@on_cpu()
def units(run: Run, seeds: list[int]) -> list[tuple[Unit, float]]:
    return [unit for seed in seeds for unit in Plan(run, seed, guess=True).trained_units()]
