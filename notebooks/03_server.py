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
# The server turns each message into a probability for each class. It has the weights and tables that were shared
# beforehand, and of the image it has the packed bits alone.

# %% tags=["parameters"]
study = "quick"  # a bundled name, a YAML file, or the folder of a run or a record
seed = None  # the study's first
out = ""  # the run's folder, if not outputs/runs/<study>

# %%
from scipy.special import softmax

from equalbits import paths, wire
from equalbits.codecs import arms, calibration
from equalbits.report import figures, show
from equalbits.runs import notebook

run = notebook.start(paths.SERVER, study, out)
plan, cache, saved = notebook.of_seed(run, seed)
classes, dev_labels = plan.data.classes, plan.data.dev.labels
show.heading(run.study, plan.seed)

# %% [markdown]
# ## Answering
#
# The server unpacks the fields, *decodes* them to numbers, and *serves* those as logits. *Log loss* (NLL) is minus the
# logarithm of the probability that it gives the true class. So that no format loses on that by mere overconfidence,
# each arm's logits are divided by one *temperature*, the one with the lowest log loss on dev. The test logits are
# stored unscored.
#
# Two more things are measured here. For check V4, the server counts and hashes what it received. And *linkage* is how
# often someone who holds the client and the test images names the right one, by encoding them all again and taking the
# nearest message.


# %%
@cache.fills(cache.logits)
def answer(names: list[str]):
    for name in names:
        arm, sent = saved.arm(name), {images: saved.messages(name, images) for images in plan.image_sets(name)}
        (dev_logits, dev_answers), (logits, answers) = arm.answer(sent["dev"]), arm.answer(sent["test"])
        bits = sent["test"].bits()
        known = {
            "temperature": calibration.best_temperature(dev_logits, dev_labels, run.study.published),
            "distinct": int(wire.identities(bits).max()) + 1,
            "linkage": wire.linkage(bits, sent["test-again"].bits() if "test-again" in sent else bits),
            "mean_bits": sent["test"].sizes.mean(),
            "wire": {
                images: {"bytes": s.stream.size, "bits": int(s.sizes.sum()), "received": arms.checksum(s)}
                for images, s in sent.items()
            },
        }
        yield (
            name,
            {"logits": logits, "predictions": answers, "dev_logits": dev_logits, "dev_predictions": dev_answers},
            known,
        )


answer(plan.arms)

# %% [markdown]
# ## From bytes to an answer
#
# This is our image's message, at each of those steps. Long rows are cut short.

# %% tags=["show"]
served = {name: saved.answers(name) for name in plan.arms}
for name in run.study.primary:
    arm, (answers, temperature) = saved.arm(name), served[name]
    message = wire.Messages.of(saved.messages(name, "dev")[:1], *arm.format)
    logits = arm.answer(message)[0][0]
    chances = softmax(logits / temperature)
    steps = {
        "bytes": message.stream[:16].tobytes().hex(" "),
        "fields": " ".join(str(field) for field in message[:][0, :10] if field >= 0),
        "decoded": " ".join(f"{value:z.2f}" for value in arm.received(message).flatten()[:10]),
        "logits": " ".join(f"{value:z.2f}" for value in logits[:10]),
        f"probabilities, at temperature {temperature:.2f}": " ".join(f"{chance:.2f}" for chance in chances[:10]),
        "answer": f"{classes[answers['dev_predictions'][0]]}, and the true class is {classes[dev_labels[0]]}",
    }
    show.table([{"step": step, name: text} for step, text in steps.items()], name="answer")

# %% [markdown]
# ## Calibration on dev
#
# On the dotted line, the server is right exactly as often as it claims to be. The figure has the first six arms.

# %% tags=["show"]
rows, claims = [], {}
for name, (answers, temperature) in served.items():
    correct = answers["dev_predictions"] == dev_labels
    claims[name] = softmax(answers["dev_logits"] / temperature, axis=1).max(1), correct
    nll = calibration.nll(answers["dev_logits"], dev_labels, temperature)
    rows.append({"arm": name, "temperature": temperature, "dev_accuracy": correct.mean(), "dev_nll": nll.mean()})
show.table(rows, name="dev")
show.figure(figures.calibration(dict(list(claims.items())[:6])), "calibration", "Accuracy against confidence on dev.")
