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
# A *codec* turns the client's features into a few whole numbers, the *fields* of a message, and back into something
# that a server can classify. An *arm* is one codec at one cap of bits. This notebook trains the arms, fits their
# quantisers, picks among candidate formats on dev, and writes every message that server or attacker will ever see.

# %% tags=["parameters"]
study = "quick"  # a bundled name, a YAML file, or the folder of a run or a record
seed = None  # the study's first
out = ""  # the run's folder, if not outputs/runs/<study>

# %%
import json

import numpy as np

from equalbits import paths
from equalbits.codecs import arms
from equalbits.models.split import fingerprint, state
from equalbits.report import figures, show
from equalbits.runs import notebook
from equalbits.train import device, train

run = notebook.start(paths.CODECS, study, out)
plan, cache, saved = notebook.of_seed(run, seed)
data, network = plan.data, saved.network()
splits = arms.Splits.of(network.client, data.task, data.dev)
show.heading(run.study, plan.seed)

# %% [markdown]
# ## Training
#
# The frozen client sees each augmented batch once, and its features feed every arm that still has to learn. An arm
# minimises cross-entropy with AdamW (weight decay 1e-4, the rate falling on a cosine), in batches of 128, or of 32
# behind a pretrained model. A copy of the tail learns at 0.3 of the rate. Formats that only repackage one *head*, a
# small classifier on the client, share one training of it on its unquantised logits.
#
# An arm's options may add to that loss. `distil` mixes in the divergence from the whole network's softened answer.
# `adversary` penalises a rival's success at redrawing a thumbnail, or at reading the secret that it is set `against`.
# `decorrelate` penalises the distance correlation of image and message. `leak` trains the code to be redrawn from, and
# `end_to_end` lets the arm train its own client.


# %%
@cache.fills(cache.weights)
def train_arms(candidates: list[arms.Arm]):
    batches = arms.loader(candidates, network, data.task, run.study.mirrors)
    learners = {arm.job(splits, batches, plan.secret_values(arm.training.against, "task")): arm for arm in candidates}
    for job in train(learners, plan.seed):
        arm = learners[job]
        yield arm, state(arm.learned), {"history": job.history, "client": fingerprint(network.client)}


# %% [markdown]
# ## Fitting and choosing
#
# Quantisers are fitted on task. A *quantile cell* is one of 2^depth ranges that a value is equally likely to fall in,
# and it decodes to the mean of the values that did. Each candidate then answers dev through the real wire. The choice
# goes to the lowest log loss, among learned codes only those within 0.2 points of the best accuracy, and never looks at
# leakage. Only the first seed has a choice to make: the others keep its formats. The chosen client is then timed
# on single images.


# %%
def candidates_of(name: str) -> list[arms.Arm]:
    return [plan.arm(name, options, network) for options in plan.candidates(name)]


@cache.fills(cache.codec)
def fit_arms(names: list[str]):
    for name in names:
        candidates = candidates_of(name)
        weights = [saved.weights(arm) for arm in candidates]
        trials = [arm.fit(learned, splits) for arm, (learned, _) in zip(candidates, weights, strict=True)]
        best = arms.choose(trials, candidates[0].codec.accuracy_first)
        tried = [{key: trial[key] for key in ("options", "bits", "dev_accuracy", "dev_nll")} for trial in trials]
        clients = [info["client"] for _, info in weights if info and not candidates[0].training.end_to_end]
        known = {"candidates": tried, "client_trained": clients, "client_ms": candidates[best].latency(data.dev.images)}
        yield name, candidates[best].fitted, trials[best] | known


# %%
for names in plan.rounds():
    train_arms([arm for name in names for arm in candidates_of(name) if arm.trains])
    fit_arms(names)
splits.forget()
chosen = {name: saved.arm(name) for name in plan.arms}

# %% tags=["show"]
learners = {arm.learns: arm for arm in reversed(chosen.values()) if arm.trains}
histories = {arm.name: saved.weights(arm)[1]["history"] for arm in learners.values()}
show.figure(figures.learning_curves(histories, "training loss"), "learning", "Each arm's training loss in each epoch.")
rows = [
    {"arm": name, **trial, "options": json.dumps(trial["options"]), "chosen": trial["options"] == arm.options}
    for name, arm in chosen.items()
    for trial in cache.codec(name).info["candidates"]
]
show.table(rows, name="candidates")

# %% [markdown]
# ## The formats
#
# These are the formats that were chosen. Weights and tables are shared beforehand, and cost no bits.

# %% tags=["show"]
for name, arm in chosen.items():
    options = {"epochs": arm.training.epochs, "rate": arm.training.rate} | arm.training.model_dump(
        exclude_defaults=True
    )
    trained = f"Its training has {', '.join(f'{key} = {value}' for key, value in options.items())}." * arm.trains
    show.say(f"{name} takes {'up to ' * arm.codec.varies}{arm.bits:,} bits.", arm.codec.describe(), trained)

# %% [markdown]
# ## From features to fields to bytes
#
# Here is our image again. `encode` gives its fields. The wire writes each at its fixed width, most significant bit
# first and with no gaps. For the two arms that the study is about, the tables show the first fields and all of it as
# bytes, of which the last is filled up with zeros.

# %% tags=["show"]
bits = {}
for name, arm in chosen.items():
    message, widths = arm.transmit(device.infer(arm.front, data.dev.images[:1])), arm.codec.widths
    packed, fields = message.stream, [field for field in message[:][0].tolist() if field >= 0]
    bits[name] = np.unpackbits(packed)[: message.sizes[0]], widths[: len(fields)]
    if name in run.study.primary:
        first = zip(arm.codec.meanings()[:10], fields, widths, strict=False)
        show.table([{f"field of {name}": m, "value": v, "in bits": f"{v:0{w}b}"} for m, v, w in first], name="fields")
        show.say(f"As bytes: {packed[:32].tobytes().hex(' ')}{' …' * (len(packed) > 32)}", name="fields")
show.figure(figures.message_bits(bits), "message", "The bits of one image's message in each format.")

# %% [markdown]
# ## What crosses the wire
#
# From here on nobody sees a tensor, only such bytes. The attacker's own images go through the same encoder as dev and
# test do, and so do the shifted copies with which it may query the client. Where messages vary in length, whoever gets
# one also learns its length.


# %%
@cache.fills(cache.messages)
def send(wanted: list[tuple[str, str]]):
    for images in sorted({images for _, images in wanted}):
        senders = [arm for name, arm in chosen.items() if (name, images) in wanted]
        for arm, (sent, known) in zip(senders, arms.send(senders, data.images(images), images), strict=True):
            yield (
                (arm.name, images),
                {"stream": sent.stream} | ({"lengths": sent.sizes} if arm.codec.varies else {}),
                known,
            )


send([(name, images) for name in plan.arms for images in plan.image_sets(name)])
