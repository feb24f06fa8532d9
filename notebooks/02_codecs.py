# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 2. The codecs
#
# An *arm* is one message format at one cap of bits. This notebook trains the arms, fits their quantisers, picks among
# candidate formats on dev data, and writes every message that the server or an attacker will ever see.

# %% tags=["parameters"]
study = "quick"  # a bundled name, a YAML file, or the folder of a run or a record
seed = None  # the study's first
out = ""  # the run's folder, if not outputs/runs/<study>

# %%
import json

import pandas as pd

from equalbits import arms, figures, notebook, paths, show
from equalbits.codecs.base import state
from equalbits.network import fingerprint
from equalbits.plan import Plan
from equalbits.train import train

run = notebook.start(paths.CODECS, study, out)
plan = Plan(run, seed)
data, network = plan.data, plan.network()
splits = arms.Splits.of(network.client, data.task, data.dev)
show.heading(run.study, plan.seed)

# %% [markdown]
# ## Training
#
# The frozen client sees each augmented batch once, and its output feeds every arm that still has to learn. Formats
# that only repackage the same head's logits share one training of that head.


# %%
def train_arms(names: list[str]) -> None:
    built = [plan.build(name, options, network) for name in names for options in plan.candidates(name)]
    units = {plan.weights_unit(arm).path: arm for arm in built if arm.trains and not plan.weights_unit(arm).ready}
    course = arms.course(list(units.values()), network, splits, run.study.mirrors)
    learners = dict(zip(course.jobs, units.values(), strict=True))
    for job in train([course], plan.seed):
        arm = learners[job]
        plan.weights_unit(arm).save(state(arm.learned), history=job.history, client=fingerprint(network.client))


# %% [markdown]
# ## Fitting and choosing
#
# Quantisers are fitted on task. Each candidate then answers dev through the real wire, and the choice looks at accuracy
# and log loss, never at leakage. Only the first seed has a choice to make: the others keep its formats.


# %%
def fit_arm(name: str) -> None:
    candidates = [plan.build(name, options, network) for options in plan.candidates(name)]
    weights = [plan.weights_unit(arm) if arm.trains else None for arm in candidates]
    trials = [arm.fit(unit and unit.load(), splits) for arm, unit in zip(candidates, weights, strict=True)]
    best = arms.choose(trials, candidates[0].codec.accuracy_first)
    plan.codec_unit(name).save(
        candidates[best].fitted,
        **trials[best],
        candidates=[{key: trial[key] for key in ("options", "bits", "dev_accuracy", "dev_nll")} for trial in trials],
        client_trained=[unit.info["client"] for unit in weights if unit and not candidates[0].training.end_to_end],
    )


# %%
for waits in (False, True):  # an arm that is `like` another waits for that one's choice
    names = [name for name in plan.arms if bool(run.study.arms[name].like) == waits]
    train_arms(names)
    for name in names:
        if not plan.codec_unit(name).ready:
            fit_arm(name)
splits.forget()
chosen = {name: plan.fitted(name, network) for name in plan.arms}

# %% tags=["show"]
learners = {plan.weights_unit(arm).path: (name, arm) for name, arm in reversed(chosen.items()) if arm.trains}
histories = {name: plan.weights_unit(arm).info["history"] for name, arm in learners.values()}
figures.learning_curves(histories, "training loss")

# %% tags=["show"]
rows = [
    {"arm": name, **trial, "options": json.dumps(trial["options"]), "chosen": trial["options"] == arm.options}
    for name, arm in chosen.items()
    for trial in plan.codec_unit(name).info["candidates"]
]
show.table(pd.DataFrame(rows), name="candidates")

# %% [markdown]
# ## What crosses the wire
#
# From here on nobody sees a tensor, only these bytes. The attacker's training pairs go through the same encoder as
# the test images do, and so do the shifted copies with which it may query the client.

# %%
for part in sorted({part for name in plan.arms for part in plan.parts(name)}):
    senders = [chosen[name] for name in plan.arms if part in plan.parts(name)]
    senders = [arm for arm in senders if not plan.messages_unit(arm.name, part).ready]
    for arm, (stream, sent) in zip(senders, arms.send(senders, data.images(part), part), strict=True):
        plan.messages_unit(arm.name, part).save({"stream": stream}, **sent)

# %% tags=["show"]
figures.message_bits(data.dev.images[0], {name: plan.messages(arm, "dev") for name, arm in chosen.items()})
