# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 3. The server
#
# The server unpacks each message and turns it into logits. It has the weights and tables that were shared beforehand,
# and of the image it has the packed bits alone.

# %% tags=["parameters"]
study = "quick"  # a bundled name, a YAML file, or the folder of a run or a record
seed = None  # the study's first
out = ""  # the run's folder, if not outputs/runs/<study>

# %%
import numpy as np
import pandas as pd
from scipy.special import softmax

from equalbits import arms, calibration, figures, notebook, paths, show, wire
from equalbits.plan import Plan

run = notebook.start(paths.SERVER, study, out)
plan = Plan(run, seed)
dev_labels = plan.data.dev.labels
show.heading(run.study, plan.seed)

# %% [markdown]
# ## Answering
#
# Each arm gets one temperature, chosen on dev, so that no format loses on log loss by mere overconfidence. The test
# logits are stored unscored. The server also measures and hashes what it received, for check V4.

# %%
for name in (name for name in plan.arms if not plan.logits_unit(name).ready):
    arm = plan.fitted(name)
    messages = {part: plan.messages(arm, part) for part in plan.parts(name)}
    (dev_logits, dev_predictions), (logits, predictions) = arm.answer(messages["dev"]), arm.answer(messages["test"])
    plan.logits_unit(name).save(
        {"logits": logits, "predictions": predictions, "dev_logits": dev_logits, "dev_predictions": dev_predictions},
        temperature=calibration.best_temperature(dev_logits, dev_labels, run.study.published),
        distinct=int(wire.identities(messages["test"].bits()).max()) + 1,
        linkage=wire.linkage(messages["test"].bits(), messages.get("test-again", messages["test"]).bits()),
        wire={part: {"bytes": sent.stream.size, "received": arms.checksum(sent)} for part, sent in messages.items()},
    )

# %% [markdown]
# ## Calibration on dev
#
# On the dotted line, the server is right exactly as often as it claims to be. The figure has the first six arms.

# %% tags=["show"]
rows, answers = [], {}
for name in plan.arms:
    served, temperature = plan.logits_unit(name).load(), plan.logits_unit(name).info["temperature"]
    correct = served["dev_predictions"] == dev_labels
    answers[name] = softmax(served["dev_logits"] / temperature, axis=1).max(1), correct
    nll = calibration.nll(served["dev_logits"], dev_labels, temperature)
    rows.append({"arm": name, "temperature": temperature, "dev_accuracy": np.mean(correct), "dev_nll": nll.mean()})
show.table(pd.DataFrame(rows), name="dev")
figures.calibration(dict(list(answers.items())[:6]))
