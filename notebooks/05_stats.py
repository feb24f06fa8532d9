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
# This is the only notebook that opens the test labels and secrets. It uses them once, to make a table of scores for
# every test image, and computes all else from those tables. For a record, or for seeds that were scored apart and
# merged, it starts at the tables.

# %% tags=["parameters"]
study = "quick"  # a bundled name, a YAML file, or the folder of a run or a record
seed = None  # score this seed alone, and take the others' scores as they are
out = ""  # the run's folder, if not outputs/runs/<study>

# %%
import numpy as np

from equalbits import intervals, paths
from equalbits.analysis import checks, secrets, tables
from equalbits.datasets.secrets import EMPTY, UNSEEN
from equalbits.report import figures, show
from equalbits.runs import notebook

run = notebook.start(paths.STATS, study, out)
first, second = run.study.primary
show.heading(run.study)
if run.to_score(seed):  # these bring in PyTorch, which a rerun from scores does without
    from equalbits.attackers import ceilings
    from equalbits.attackers.floors import best_guess
    from equalbits.attackers.probes import Probe
    from equalbits.attackers.readers import Known, read_secret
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
# ## Secrets
#
# A *secret* is a column of the study's table that a message should not tell. Three probes learn it from the message and
# the true label of each aux image: the nearest messages, a linear model and an MLP. The best on dev guesses it on test.
# The same is done from the label alone. A secret that is a number is read as which quarter of the images it lies in.


# %%
def guess_secrets(plan, cache, saved, labels: np.ndarray) -> None:
    def known(arm: str | None, images: str, labels: np.ndarray):
        return Known(saved.received(arm, images)[: len(labels)], labels) if arm else Known.label_alone(labels)

    @cache.fills(cache.secret)
    def guess(wanted: list[tuple]):
        sets = {"pairs": plan.data.aux.labels, "dev": plan.data.dev.labels, "test": labels}
        for arm, name in wanted:
            seen, values = (
                [known(arm, *each) for each in sets.items()],
                [plan.secret_values(name, s) for s in ("aux", "dev")],
            )
            _, probe, guesses = read_secret(f"{name} read from {arm or 'FY'}", seen, values, plan.seed)
            yield (arm, name), {"guesses": guesses}, {"probe": probe}

    guess(plan.readings())


# %% [markdown]
# We score the guesses by *balanced accuracy*: the share that is right among the images of each value, averaged over the
# values. Always naming the commonest value then does no better than chance. Its *ceiling* is that of a table which
# knows the test images' secrets, and gives the best answer for each message and label. Empty cells are left out.


# %%
def score_secrets(plan, cache, saved, labels: np.ndarray) -> tuple[dict, dict]:
    table, known = {}, {}
    for index, name in enumerate(run.study.secrets):
        values, arms = plan.secret(name).values(run.test_cells(name)), {}
        guesses = {arm or "FY": cache.secret(arm, name).load()["guesses"] for arm in (None, *plan.arms)}
        table |= {
            f"secrets/{index}/{key}": a for key, a in secrets.stored(values, plan.data.test.groups, guesses).items()
        }
        for arm in plan.arms:
            used = (each[values >= 0] for each in (saved.identities(arm), labels, values))
            arms[arm] = cache.secret(arm, name).info | {
                "ceiling": ceilings.of_secret(*used) if saved.deterministic(arm) else None
            }
        left_out = {"empty": int((values == EMPTY).sum()), "unseen": int((values == UNSEEN).sum())}
        known[name] = {"kind": plan.secret(name).kind, **left_out, "arms": arms}
    return table, known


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
    guess_secrets(plan, cache, saved, labels)
    read, known = score_secrets(plan, cache, saved, labels)
    scored = tables.SeedScores(per_image(plan, cache, saved, labels) | read, facts.of_seed(saved, labels, known))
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
# *Leakage* is how far an attacker's mean PSNR lies above FY. The attacker that counts is the arm's strongest on dev,
# unless the study names one. A mean can hide a few images that are given away, so the *tail* is the share that
# are redrawn over 2 dB better than FY draws them. The second table looks past pixels. Linkage is from the server's
# notebook, and rank is the original's place among all test images, by distance from its redrawing.

# %%
arms = tables.arms(seeds, run.study)
summary = tables.summary(arms)
show.table(summary, "arm bits mean_bits seed_count accuracy nll psnr excess tail ssim attacker", name="arms")
show.say(*checks.commonest([seeds[0].facts]), *checks.guessing([seed.facts for seed in seeds]))
show.table(summary, "arm explained linkage median_rank ranked_first feature_distance", name="beyond")
show.table(summary.dropna(subset="accuracy"), "arm client_macs client_ms server_macs", name="macs")
if (arms["role"] == "curve").any():
    show.figure(figures.saturation(arms, run.study.caveat), "saturation", "Leakage against training pairs.", 130)

# %% [markdown]
# ## Ceilings
#
# Those figures are what some attacker achieved. But no function of the message has a lower squared error on these
# images than a table of each distinct message's mean test image. Its *pooled* PSNR, that of the mean error, is the
# *ceiling*. It covers these test images, one message for each, and an attacker who knows nothing else about them. Where
# nearly all messages differ, or an image can give different ones, there is no ceiling.

# %%
if "ceiling" in summary:
    show.table(show.with_ceilings(summary.dropna(subset="pooled_psnr")), "arm pooled_psnr ceiling", name="ceilings")
    show.say(*checks.failed_attacks(tables.failed_attacks(summary)))

# %% [markdown]
# ## What the probes read

# %%
told = secrets.table(seeds)
told_summary = secrets.summary(seeds, told, run.study)
tables.write(run.folder, secrets=told, secrets_summary=told_summary)
if len(told):
    show.table(show.secrets(told_summary), name="secrets")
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
checked = checks.table([seed.facts for seed in seeds], run.study, arms, told)
show.table(checked, name="checks")
show.say(*checks.failed_attackers([seed.facts for seed in seeds]))
tables.write(run.folder, arms=arms, summary=summary, comparisons=comparisons, probes=probed, checks=checked)
