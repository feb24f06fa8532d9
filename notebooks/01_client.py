# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 1. The client
#
# Every message in a study is made from the same features, so that arms differ in their message and in nothing else.
# This notebook trains the whole network once, cuts it in two and freezes the front. That front is the client.

# %% tags=["parameters"]
study = "quick"  # a bundled name, a YAML file, or the folder of a run or a record
seed = None  # the study's first
out = ""  # the run's folder, if not outputs/runs/<study>

# %%
import pandas as pd

from equalbits import device, figures, network, notebook, paths, show
from equalbits.codecs.base import state
from equalbits.plan import Plan
from equalbits.train import train

run = notebook.start(paths.CLIENT, study, out)
plan = Plan(run, seed)
data = plan.data
show.heading(run.study, plan.seed)

# %% [markdown]
# ## Four splits, four jobs
#
# The network and the arms learn from *task*. Every choice is made on *dev*. The attacker owns *aux*, which the client
# never trained on. *Test* comes here without its labels.

# %% tags=["show"]
show.say(f"{len(data.classes)} classes.", *data.notes)
show.table(pd.DataFrame([data.sizes]))

# %% [markdown]
# ## Training
#
# A study that asks for a feature distance also trains a *judge*: a second network, from its own random start, that no
# codec or attacker ever sees. The hash taken here lets check V3 prove later that the client stayed frozen.

# %%
courses = (
    network.course(name, plan.blank_network, data.task, epochs, plan.seed, run.study.mirrors)
    for name, epochs in plan.networks().items()
    if not plan.network_unit(name).ready
)
for job in train(courses, plan.seed):
    predictions = device.infer(job.model, data.dev.images).argmax(1).cpu().numpy()
    plan.network_unit(job.name).save(
        state(job.model),
        history=job.history,
        dev_accuracy=(predictions == data.dev.labels).mean(),
        client=network.fingerprint(job.model.client),
    )

# %% tags=["show"]
trained = {name: plan.network_unit(name).info for name in plan.networks()}
figures.learning_curves({name: info["history"] for name, info in trained.items()}, "cross-entropy (nats)")

# %% [markdown]
# ## What the client hands over
#
# Sent as it is, the client's output would take more bits than the image did. The next notebook shrinks it.

# %% tags=["show"]
channels, rows, columns = plan.network().shape
show.say(
    f"The client's output is {channels}×{rows}×{columns}: {32 * channels * rows * columns:,} bits in float32.",
    f"The whole network is right on {trained['network']['dev_accuracy']:.1%} of dev.",
)
