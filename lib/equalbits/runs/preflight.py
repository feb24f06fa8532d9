"""All that can be refused before any training, and the list of what would train."""

import sys

import numpy as np
from torch import nn

from equalbits import paths
from equalbits.attackers.attack import Attack, Pairs
from equalbits.codecs.arms import Splits
from equalbits.datasets.images import few
from equalbits.datasets.splits import Split
from equalbits.files import Refusal
from equalbits.models import SplitModel
from equalbits.runs import footprint
from equalbits.runs.cache import Cache, Unit
from equalbits.runs.costs import trainings
from equalbits.runs.plan import Plan
from equalbits.runs.run import Run
from equalbits.train.device import infer, on_cpu, resident
from equalbits.wire import identities

REHEARSAL = 256  # images


def _settle(network: SplitModel, images: np.ndarray) -> None:
    """Give an untrained network's BatchNorm these images' statistics, without which its features hardly vary."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    infer(network.train(), images, chunk=len(images))
    network.eval()


def _rehearse(plan: Plan, name: str, splits: Splits) -> None:
    """Take an untrained copy of an arm through fitting, the wire and the server."""
    arm = plan.arm(name, plan.candidates(name)[0], plan.untrained)
    macs, most = arm.fit(None, splits)["client_macs"], plan.study.max_client_macs
    if most and macs > most:
        raise Refusal(f"Arm {name}: its client takes {macs:,} MACs, over max_client_macs of {most:,}; shrink it.")
    features = splits.through(arm.front).dev.features
    sent, own = arm.transmit(features), ":" in plan.study.arms[name].codec
    pairs, training = Pairs(arm.received(sent), resident(splits.dev.split.images)), arm.training
    footprint.check(plan, arm, pairs.images, pairs.messages[0])
    with arm.blamed():
        if own and len(pairs.messages.cpu().unique(dim=0)) <= identities(sent.bits()).max():
            raise ValueError("`decode` gives different messages the same value, which hides bits from the attackers")
        shaped = training.adversary or training.decorrelate or training.leak or training.end_to_end
        if (
            shaped
            and not arm.codec.reads_images
            and not arm.codec(features[:2].clone().requires_grad_())[0].requires_grad
        ):
            raise ValueError("its training options need a `forward` that lets gradients through the message")
    for attack in plan.attacks(name):
        kind, code = plan.attacker(attack)
        if ":" in attack.attacker.model or attack.attacker.options:
            read = Pairs(resident(sent.bits()), pairs.images) if kind.reads_bits else pairs
            Attack(f"Attacker {attack.name}", kind, attack, read, read, pairs.images, plan.seed, code, arm.encoder)


@on_cpu()
def _check(run: Run) -> None:
    plan, study = Cache(run, guess=True).plan, run.study
    for names in (plan.arms, *([attack.name for attack in plan.attacks(arm)] for arm in plan.arms)):
        folded = [name.casefold() for name in names]
        if clashes := [name for name in names if folded.count(name.casefold()) > 1]:
            raise Refusal(f"{' and '.join(clashes)} would share their files; rename one.")
    last = Cache(run, study.seeds[-1], guess=True).plan
    for name in study.primary:
        attackers = [attack.name for attack in last.attacks(name)]
        if not attackers or study.leakage not in ("strongest", *attackers):
            raise Refusal(f"primary: {name} lacks its attacker in some seed; see `arms` and `first_seed_only` there.")
    for seed in study.seeds if study.split == "per-seed" else study.seeds[:1]:
        for name, kind in study.secrets.items():
            run.data(study.split_seed(seed)).secret(name, kind)
    if study.judge:
        plan.server(study.judge)
    task = plan.data.task
    rows = np.linspace(0, len(task.images) - 1, REHEARSAL // (8 if plan.pretrained() else 1)).astype(int)
    some = Split(task.images[rows], None if task.labels is None else task.labels[rows])
    if not plan.pretrained():
        _settle(plan.untrained, some.images)
    splits = Splits.of(plan.untrained.client, some, some)
    for name in plan.arms:
        for options in plan.candidates(name):
            plan.outline(name, options)
        _rehearse(plan, name, splits)


def check(run: Run) -> None:
    """Refuse a study that cannot run, and otherwise say what images it has."""
    data = run.data(run.study.split_seed(run.study.seeds[0]))
    try:
        _check(run)
    except Refusal as refusal:
        raise Refusal(f"{paths.shown(run.source) if run.source else run.study.name}: {refusal}") from None
    sizes = ", ".join(f"{count:,} {name}" for name, count in data.sizes.items())
    print(f"Images: {sizes}, in {len(data.classes)} classes ({few(data.classes)}).", file=sys.stderr)
    for secret in (data.secret(*each) for each in run.study.secrets.items()):
        cure = f" If they are names, write `secrets: {{{secret.name}: category}}`."
        read = f"{secret.count} categories." if secret.edges is None else f"numbers, in {secret.count} ranges.{cure}"
        print(f"The secret {secret.name} is read as {read}", file=sys.stderr)


@on_cpu()
def work(run: Run, seeds: list[int]) -> dict[tuple[int, str], float]:
    """The cost of each unit that is still to train, by seed and name."""
    costs = {(unit.seed, unit.name): cost for unit, cost in units(run, seeds) if not unit.ready}
    run.forget_data()  # this process now waits for the notebooks, which load their own
    return costs


@on_cpu()
def units(run: Run, seeds: list[int]) -> list[tuple[Unit, float]]:
    return [unit for seed in seeds for unit in trainings(Cache(run, seed, guess=True))]
