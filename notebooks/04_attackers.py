# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 4. The attackers
#
# An attacker sees a message and tries to redraw the image. It knows the format and owns the *aux* images, with the
# message for each of them and, if the study mirrors, for its mirror image. What it rebuilds is the least that a
# message leaks: a better attacker could only find more.

# %% tags=["parameters"]
study = "quick"  # a bundled name, a YAML file, or the folder of a run or a record
seed = None  # the study's first
out = ""  # the run's folder, if not outputs/runs/<study>

# %%
from collections.abc import Iterator

import pandas as pd

from equalbits import figures, notebook, paths, scores, show
from equalbits.plan import Plan
from equalbits.train import Course, train

run = notebook.start(paths.ATTACKERS, study, out)
plan = Plan(run, seed)
attacks = [(name, attack, plan.attack_unit(name, attack)) for name in plan.arms for attack in plan.attacks(name)]
show.heading(run.study, plan.seed)

# %% [markdown]
# ## Training and scoring
#
# Every attacker starts afresh on the decoded messages of one arm, and keeps the epoch that does best on dev. In the
# first seed, a control for each primary arm learns from shuffled pairs. It has nothing to find, and check V2 makes sure
# that it finds nothing.

# %%
attempts = {}


def courses() -> Iterator[Course]:
    for name, attack, unit in attacks:
        if not unit.ready:
            arm = plan.fitted(name)
            attempts[unit.name] = unit, arm, attack, plan.attempt(arm, attack)
            yield attempts[unit.name][3].course


# %%
score = plan.scorer()
for job in train(courses(), plan.seed):
    unit, arm, attack, attempt = attempts.pop(job.name)
    dev, test = (attempt.redraw(plan.overheard(arm, attack, part)) for part in ("dev", "test"))
    dev_psnr = scores.psnr(dev, plan.data.dev.images)
    unit.save(
        score(test) | {"panel": test[:8], "dev_psnr": dev_psnr},
        history=job.history,
        pairs=attempt.pairs,
        dev_psnr=dev_psnr.mean(),
    )

# %% tags=["show"]
rows = pd.DataFrame(
    {"arm": name, "attacker": attack.name, "role": attack.role, **unit.info, "unit": unit}
    for name, attack, unit in attacks
)
rows["kept_epoch"] = [min(history["dev_loss"], key=lambda look: look[1])[0] for history in rows["history"]]
show.table(rows, "arm attacker role pairs kept_epoch dev_psnr", name="dev")

# %% [markdown]
# ## What the attacker draws
#
# The first test images, and below them the work of each arm's strongest attacker on dev.

# %% tags=["show"]
strongest = rows.loc[rows[rows["role"] == "attack"].groupby("arm", sort=False)["dev_psnr"].idxmax()]
redrawn = {row.arm: row.unit.load()["panel"] for row in strongest.itertuples()}
figures.panel(plan.data.test.images[:8], redrawn, run.study.caveat)
