# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 5. The statistics
#
# This is the only notebook that opens the test labels. It uses them once, to make a table of scores for every test
# image, and computes all else from those tables. For a record, or for seeds that were scored apart and merged, it
# starts at the tables.

# %% tags=["parameters"]
study = "quick"  # a bundled name, a YAML file, or the folder of a run or a record
seed = None  # score this seed alone, and take the others' scores as they are
out = ""  # the run's folder, if not outputs/runs/<study>

# %%
import numpy as np

from equalbits import intervals, paths
from equalbits.analysis import checks, tables
from equalbits.report import figures, show
from equalbits.runs import notebook

run = notebook.start(paths.STATS, study, out)
first, second = run.study.primary
show.heading(run.study)
if run.to_score(seed):  # these bring in PyTorch, which a rerun from scores does without
    from equalbits.attackers.floors import best_guess
    from equalbits.attackers.probes import Probe
    from equalbits.codecs.calibration import nll
    from equalbits.runs import facts
    from equalbits.train import train

# %% [markdown]
# ## The floors
#
# Even an attacker with no message scores something, so two floors say what a PSNR is worth. *F0* always draws the mean
# of the attacker's own images. *FY* is told the true class, and draws that class's mean. A message above FY gives away
# more than the answer. Where an attacker minimises the log of the error, both floors are also found for that loss.


# %%
def floors(data, labels: np.ndarray, log: bool = False) -> dict[str, np.ndarray]:
    own = data.images("pairs")
    overall = best_guess(own, log)  # the mean, rounded to 8 bits
    members = (own[data.pair_labels == label] for label in range(len(data.classes)))
    by_class = np.stack([best_guess(images, log) if len(images) else overall for images in members])
    return {"F0" + "-log" * log: np.stack([overall] * len(labels)), "FY" + "-log" * log: by_class[labels]}


# %% [markdown]
# ## Probes
#
# A probe is a small classifier that tries to read one fact from a message: whether the image was mirrored, how bright
# it is, or whether the client trained on it. The last two need the true labels, so they run here.


# %%
def run_probes(plan, cache, saved, labels: np.ndarray) -> None:
    @cache.fills(cache.probe)
    def probe(wanted: list[tuple]):
        probes = {}
        for arm, kind in wanted:
            read = arm and (lambda images, arm=arm: saved.received(arm, images))
            made = Probe(f"{kind} probe on {arm or 'FY'}", kind, read, plan.data, labels, plan.seed)
            probes[made.job] = (arm, kind), made
        for job in train(probes, plan.seed):
            yield probes[job][0], {"scores": probes[job][1].scores()}, {"history": job.history}

    probe(plan.probes())


# %% [markdown]
# ## Scores for each image
#
# For each test image, the table says whether each server was right, its log loss, and how well each attacker and each
# floor redrew it.


# %%
def per_image(plan, cache, saved, labels: np.ndarray) -> dict[str, np.ndarray]:
    table, score = {}, saved.scorer()
    for arm in plan.arms:
        served, temperature = saved.answers(arm)
        table[f"{arm}/correct"] = served["predictions"] == labels
        table[f"{arm}/nll"] = nll(served["logits"], labels, temperature)
        for attack in plan.attacks(arm):
            table |= {f"{arm}/{attack.name}/{name}": values for name, values in saved.scores(attack).items()}
    for log in sorted({False} | {attacker.loss == "log-mse" for attacker in run.study.attackers.values()}):
        for floor, drawn in floors(plan.data, labels, log).items():
            table |= {f"{floor}/floor/{name}": values for name, values in score(drawn).items()}
    table |= {f"{arm or 'FY'}/{kind}": cache.probe(arm, kind).load()["scores"] for arm, kind in plan.probes()}
    table |= {} if plan.data.test.groups is None else {"groups": plan.data.test.groups}
    return {key: values if values.dtype == bool else values.astype(np.float32) for key, values in table.items()}


# %% tags=["per-seed"]
for plan, cache, saved in (notebook.of_seed(run, each) for each in run.to_score(seed)):
    labels = run.test_labels()
    run_probes(plan, cache, saved, labels)
    scored = tables.SeedScores(per_image(plan, cache, saved, labels), facts.of_seed(saved, labels))
    (scored.compact() if run.study.compact_scores else scored).save(run.folder)
    run.note_files(plan.data.test_files)

# %%
seeds = tables.load_seeds(run.inputs)
data = seeds[0].facts["data"]
show.say(f"{data['sizes']['test']:,} test images in {len(data['classes'])} classes.", *data["notes"])
if run.to_score(seed):
    dev, examples = plan.data.dev, plan.data.examples
    images = {"original": dev.images[examples]} | floors(plan.data, dev.labels[examples])
    show.figure(figures.panel(images), "floors", "Dev images, and what the two floors draw for them.")
    show.say(plan.data.credit(), name="credit")

# %% [markdown]
# ## The arms
#
# Leakage is the mean PSNR of an arm's strongest attacker on dev, unless the study names the one that counts. What
# matters is how far it lies above FY. The second table looks past pixels. Linkage is from the server's notebook, and
# rank is the original's place among all test images, by distance from its redrawing.

# %%
arms = tables.arms(seeds, run.study)
summary = tables.summary(arms)
show.table(summary, "arm bits mean_bits seed_count accuracy nll psnr excess ssim attacker", name="arms")
show.say(*checks.guessing([seed.facts for seed in seeds]))
show.table(summary, "arm explained linkage median_rank ranked_first feature_distance", name="beyond")
show.table(summary.dropna(subset="accuracy"), "arm client_macs client_ms server_macs", name="macs")
if (arms["role"] == "curve").any():
    show.figure(figures.saturation(arms, run.study.caveat), "saturation", "Leakage against training pairs.", 130)

# %%
probed = tables.probes(seeds, run.study)
show.table(probed.drop(columns="seed").groupby("arm", sort=False).mean().reset_index(), name="probes")

# %% [markdown]
# ## Differences and their intervals
#
# Two arms are compared image by image, and a positive difference favours the first. Each 95% interval takes something
# else to be random. `images` resamples the images and holds the seeds fixed, `two-level` resamples both, and `student`
# is a t interval over seeds. `crossed` adds up the variances that come from seeds and from images.

# %%
pooled = run.pooled_record()
comparisons = tables.comparisons(seeds, run.study, tables.load_seeds(pooled) if pooled else [])
primary = comparisons[(comparisons["first"] == first) & (comparisons["second"] == second)]
show.say(f"The primary pair: {first} against {second}.")
show.table(primary[primary["metric"].isin(["accuracy", "leak"])], "metric attacker interval mean low high", "intervals")

# %%
leak = tables.differences(seeds, first, second, run.study.leakage)["leak", tables.COUNTED][None]
draws = {"images resampled": intervals.image_draws(leak)[0]}
if len(seeds) > 1:
    draws["seeds and images resampled"] = intervals.two_level_draws(leak)[0]
show.figure(figures.bootstrap(draws, run.study.caveat), "bootstrap", "The resampled differences in leakage.", 130)

# %% [markdown]
# ## Validity
#
# If one of these fails, the study makes no claim.

# %%
checked = checks.table([seed.facts for seed in seeds], run.study)
show.table(checked, name="checks")
show.say(*checks.failed_attackers([seed.facts for seed in seeds]))
tables.write(run.folder, arms=arms, summary=summary, comparisons=comparisons, probes=probed, checks=checked)
