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
# An attacker sees a message and tries to redraw the image. It knows the format and owns the *aux* images. Each of them
# makes a *pair* with its message, and so does its mirror image if the study mirrors. What the attacker rebuilds is the
# least that a message leaks: a better one could only find more.

# %% tags=["parameters"]
study = "quick"  # a bundled name, a YAML file, or the folder of a run or a record
seed = None  # the study's first
out = ""  # the run's folder, if not outputs/runs/<study>

# %%
import pandas as pd
import torch

from equalbits import paths
from equalbits.attackers import scores
from equalbits.models.split import state
from equalbits.report import figures, show
from equalbits.runs import notebook
from equalbits.train import train

run = notebook.start(paths.ATTACKERS, study, out)
plan, cache, saved = notebook.of_seed(run, seed)
data, attacks = plan.data, plan.attacks()
show.heading(run.study, plan.seed)

# %% [markdown]
# ## The models
#
# An attacker reads the decoded message, with each element scaled to mean 0 and SD 1 over its pairs. Its rate falls on a
# cosine. With `queries`, it also sends that many shifted copies of each image through the client, for more pairs.

# %% tags=["show"]
kinds = {attack.name: (attack.attacker, plan.attacker(attack)[0]) for attack in attacks if attack.role == "attack"}
for name, (_, kind) in kinds.items():
    show.say(f"{name}: {kind.describe()}")
rows = [{"attacker": name} | vars(kind.recipe) | vars(settings) for name, (settings, kind) in kinds.items()]
show.table(rows, "attacker optimiser batch rate decay loss queries")

# %% [markdown]
# ## The loss
#
# An image's error is the mean squared difference of its pixels from the original's, on a scale of 0 to 1. The attacker
# minimises the mean error, or the mean of its logarithm, which is what our score rewards.

# %%
LOSSES = {
    "mse": torch.mean,
    "log-mse": lambda errors: (errors + 1e-6).log().mean(),  # finite even for an image that is redrawn exactly
}

# %% [markdown]
# ## Training
#
# Every attacker starts afresh on the messages of one arm, and keeps the epoch that does best on dev. In the first seed,
# a control for each primary arm learns from *shuffled* pairs. It has nothing to find, and check V2 makes sure that it
# finds nothing. An attacker that has further choices then *tunes* them on dev.


# %%
@cache.fills(cache.attack)
def train_attackers(wanted: list):
    begun = {}
    attacks = (begun.setdefault(settings.title, saved.attack(settings)) for settings in wanted)
    for job in train(
        (each.job(LOSSES[each.settings.attacker.loss], run.study.published) for each in attacks), plan.seed
    ):
        begun[job.name].tune()
        yield begun.pop(job.name).settings, state(job.model), {"history": job.history}


train_attackers(attacks)

# %% [markdown]
# ## Scoring
#
# Each redrawn image is rounded to 8 bits and scored by itself. *PSNR* is −10 log₁₀ of its error, in decibels (dB), so
# more means a better copy, and 3 dB more means half the error. *SSIM* compares local brightness, contrast and
# structure, and is 1 for a perfect copy. Scoring is apart from training, so a new score retrains nothing.


# %% tags=["score"]
@cache.fills(cache.scores)
def score_attackers(wanted: list):
    score = saved.scorer()
    for settings in wanted:
        attack = saved.attack(settings, trained=True)
        dev, test = (attack.redraw(saved.overheard(settings, images)) for images in ("dev", "test"))
        dev_psnr = scores.psnr(dev, data.dev.images)
        known = {"history": attack.history, "pairs": len(attack.pairs.images), "dev_psnr": dev_psnr.mean()}
        yield settings, score(test) | {"panel": dev[data.examples], "dev_psnr": dev_psnr}, known


score_attackers(attacks)

# %% tags=["show"]
units = [(attack, cache.scores(attack)) for attack in attacks]
rows = pd.DataFrame({"arm": a.arm, "attacker": a.name, "role": a.role, **unit.info, "unit": unit} for a, unit in units)
rows["epochs"] = [len(history["loss"]) for history in rows["history"]]
rows["kept_epoch"] = [min(history["dev_loss"], key=lambda look: look[1])[0] for history in rows["history"]]
show.table(rows, "arm attacker role pairs epochs kept_epoch dev_psnr", name="dev")

# %% [markdown]
# ## What the attacker draws
#
# Our image is on the left, beside other dev images. Below them is the work of each arm's strongest attacker.

# %% tags=["show"]
strongest = rows.loc[rows[rows["role"] == "attack"].groupby("arm", sort=False)["dev_psnr"].idxmax()]
drawn = {row.arm: row.unit.load() for row in strongest.itertuples()}
images = {"original ": data.dev.images[data.examples]} | {arm: each["panel"] for arm, each in drawn.items()}
show.figure(figures.panel(images, run.study.caveat), "panel", "Dev images, and each attacker's redrawing of them.", 110)
show.say(data.credit(), name="credit")
ours = ", ".join(f"{each['dev_psnr'][0]:.1f} dB from {arm}" for arm, each in drawn.items())
show.say(f"Our image is redrawn at {ours}.")
