"""All that can be refused before any training, and the list of what would train."""

import numpy as np

from equalbits.arms import Splits
from equalbits.data import Split
from equalbits.files import Refusal
from equalbits.plan import Plan
from equalbits.plugins import blamed
from equalbits.run import Run
from equalbits.units import Unit

REHEARSAL = 256  # images


def _rehearse(plan: Plan, name: str, splits: Splits) -> None:
    """Take an untrained copy of an arm through fitting, the wire and the server."""
    arm = plan.build(name, plan.candidates(name)[0], plan.stand_in)
    macs, most = arm.fit(None, splits)["client_macs"], plan.study.max_client_macs
    if most and macs > most:
        raise Refusal(f"Arm {name}: its client takes {macs:,} MACs, over max_client_macs of {most:,}; shrink it.")
    for attack in plan.attacks(name):
        with blamed(f"Attacker {attack.name}"):
            shape = arm.received(arm.transmit(splits.through(arm.client).dev.features[:2])).shape[1:]
            plan.attacker(attack)[0](tuple(shape), **attack.attacker.options)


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
    splits = Splits.of(plan.stand_in.client, few, few)
    for name in plan.arms:
        for options in plan.candidates(name):
            plan.outline(name, options)
        if not plan.codec_unit(name).ready or study.max_client_macs or study.code_files():
            _rehearse(plan, name, splits)


def units(run: Run) -> list[tuple[Unit, float]]:
    return [unit for seed in run.study.seeds for unit in Plan(run, seed, guess=True).trained_units()]
