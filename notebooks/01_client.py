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
# In split inference, a device runs the front of a network and sends one short message for each image. A server answers
# from that message, and an attacker who overhears it tries to redraw the image. These six notebooks compare message
# formats on both counts, at equal numbers of bits.
#
# Every format starts from the same features, so that they differ in their message and in nothing else. This notebook
# trains the whole network once, cuts it in two and freezes the front. That front is the *client*, and the rest is the
# *tail*.

# %% tags=["parameters"]
study = "quick"  # a bundled name, a YAML file, or the folder of a run or a record
seed = None  # the study's first
out = ""  # the run's folder, if not outputs/runs/<study>

# %%
import dataclasses

import torch
from torch.nn import functional

from equalbits import paths
from equalbits.models import SplitModel, layers, pretrained, published
from equalbits.models.split import fingerprint, state
from equalbits.report import figures, show
from equalbits.runs import notebook
from equalbits.train import Job, Recipe, device, seeded, train

run = notebook.start(paths.CLIENT, study, out)
plan, cache, saved = notebook.of_seed(run, seed)
data = plan.data
show.heading(run.study, plan.seed)

# %% [markdown]
# ## Four splits, four jobs
#
# Each class of the training images is shuffled and cut 70/10/20. The network and the formats learn from *task*. Every
# choice is made on *dev*. The attacker owns *aux*, which the client never trained on. Results come from *test*, which
# comes here without its labels.

# %% tags=["show"]
show.say(f"There are {len(data.classes)} classes.", *data.notes)
show.table([data.sizes])

# %% [markdown]
# ## The network and the cut
#
# In the published network, pixels are standardised with each channel's mean and SD on task. A *stage* is two 3×3
# convolutions, each with BatchNorm and ReLU, and then 2×2 max pooling. There are three stages, then an average over the
# map and a linear classifier. A pretrained model keeps its own layers and preprocessing, and gets a new classifier. The
# table leaves out the ReLUs. MACs are the multiply-accumulates for one image.

# %% tags=["show"]
blank, one = plan.untrained, device.resident(data.dev.images[:1])
sides = {"client": layers.outline(blank.client, one), "tail": layers.outline(blank.tail, blank.client(one))}
show.table([{"side": side} | row for side, rows in sides.items() for row in rows], name="network")

# %% [markdown]
# ## The recipe
#
# The loss is cross-entropy. The published network learns by SGD with Nesterov momentum 0.9. The rate rises linearly
# through the warm-up and then falls to zero on a cosine. Each training image is shifted at random by up to an eighth of
# its side, into a black border. If the study mirrors, half of them are mirrored too.

# %%
from_scratch = Recipe("sgd", run.study.network.epochs, rate=0.05, decay=5e-4, warm_up=2)


def whole_network(name: str, network: SplitModel) -> Job:
    def loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(network(images), labels)

    network.standardise.fit(data.task.images)
    recipe = dataclasses.replace(from_scratch, epochs=run.study.networks[name])
    return Job(name, network, recipe, published.augmented(name, data.task, run.study.mirrors), loss, compiled=True)


# %% [markdown]
# A pretrained model stays frozen, so it sees each image once. Only its new classifier learns, from the pooled features,
# and the epoch with the lowest log loss on dev is kept.

# %%
on_features = Recipe("adamw", run.study.network.epochs, rate=3e-3, decay=0.05, batch=32)


def classifier_alone(name: str, network: SplitModel) -> Job:
    task, dev = ((device.infer(network.embed, s.images), device.resident(s.labels)) for s in (data.task, data.dev))
    return pretrained.classifier_job(name, network.tail[-1], on_features, task, dev)


# %% tags=["show"]
used = vars(on_features) if plan.pretrained() else vars(from_scratch) | {"mirrors": run.study.mirrors}
show.table([used], "optimiser epochs batch rate decay warm_up mirrors")

# %% [markdown]
# ## Training
#
# A study that asks for a feature distance also trains a *judge*: a second network, from its own random start, that no
# format or attacker ever sees. The client's hash lets check V3 prove later that it stayed frozen.


# %%
@cache.fills(cache.network)
def train_networks(names: list[str]):
    networks = {}
    for name in names:
        with seeded(plan.seed, name):
            networks[name] = plan.network(name)
    jobs = ((classifier_alone if plan.pretrained(name) else whole_network)(name, networks[name]) for name in names)
    for job in train(jobs, plan.seed):
        network = networks[job.name]
        right = device.infer(network, data.dev.images).argmax(1).cpu().numpy() == data.dev.labels
        known = {"history": job.history, "dev_accuracy": right.mean(), "client": fingerprint(network.client)}
        yield job.name, state(network), known


train_networks(run.study.networks)

# %% tags=["show"]
trained = {name: cache.network(name).info for name in run.study.networks}
curves = figures.learning_curves({name: info["history"] for name, info in trained.items()}, "cross-entropy (nats)")
show.figure(curves, "learning", "The network's training loss in each epoch.")
show.say(f"The whole network is right on {trained['network']['dev_accuracy']:.1%} of dev.")

# %% [markdown]
# ## What the client hands over
#
# We follow the first dev image through the notebooks. These are its *features*: the client's output. Sent as they are,
# they would take more bits than the image does. The next notebook shrinks them.

# %% tags=["show"]
features = device.infer(saved.network().client, data.dev.images[:1])[0].cpu().numpy()
show.figure(figures.features(data.dev.images[0], features), "features", "An image beside channels of its features.")
show.say(data.credit(1), name="credit")
shape = "×".join(map(str, features.shape))
show.say(f"The features are {shape}: {32 * features.size:,} bits in float32. The image has {8 * one.numel():,}.")
