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
from equalbits import checks, figures, intervals, notebook, paths, show, tables

run = notebook.start(paths.STATS, study, out)
first, second = run.study.primary
show.heading(run.study)
if run.to_score(seed):  # these bring in PyTorch, which a rerun from scores does without
    from equalbits import evidence
    from equalbits.plan import Plan
    from equalbits.probes import Probe
    from equalbits.train import train

# %% [markdown]
# ## Scores for each image
#
# Correctness, log loss, the floor FY and the probes all need labels. A probe is a small classifier that tries to read
# one fact from a message: whether the image was mirrored, how bright it is, or whether the client trained on it.


# %%
def run_probes(plan: "Plan") -> None:
    probes = {}
    for name, kind in plan.probes():
        if not (unit := plan.probe_unit(name, kind)).ready:
            arm = name and plan.fitted(name)
            read = arm and (lambda part, arm=arm: arm.received(plan.messages(arm, part)))
            probes[unit.name] = unit, Probe(unit.name, kind, read, plan.data, run.test_labels(), plan.seed)
    for job in train((probe.course for _, probe in probes.values()), plan.seed):
        unit, probe = probes[job.name]
        unit.save({"scores": probe.scores()}, history=job.history)


# %% tags=["scores"]
for plan in (Plan(run, each) for each in run.to_score(seed)):
    run_probes(plan)
    scored = tables.Seed(evidence.per_image(plan, run.test_labels()), evidence.facts(plan, run.test_labels()))
    (scored.compact() if run.study.compact_scores else scored).save(run.folder)

# %%
seeds = tables.load_seeds(run.inputs)
data = seeds[0].facts["data"]
show.say(f"{data['sizes']['test']:,} test images in {len(data['classes'])} classes.", *data["notes"])

# %% [markdown]
# ## The arms
#
# Leakage is the PSNR of the redrawn image, averaged over images. Two floors say what that is worth: F0 draws the mean
# image with no message at all, and FY draws the mean of the true class. Linkage is how often someone who holds the
# client and the test images names the right one, by encoding them all again and taking the nearest message.

# %%
arms = tables.arms(seeds, run.study)
summary = tables.summary(arms)
show.table(summary, "arm bits seed_count accuracy nll psnr excess ssim attacker", name="arms")
show.say(*checks.guessing([seed.facts for seed in seeds]))
show.table(summary, "arm explained linkage median_rank ranked_first feature_distance", name="beyond")
show.table(summary.dropna(subset="accuracy"), "arm client_macs server_macs", name="macs")
figures.saturation(arms, run.study.caveat)

# %%
probed = tables.probes(seeds, run.study)
show.table(probed.drop(columns="seed").groupby("arm", sort=False).mean().reset_index(), name="probes")

# %% [markdown]
# ## Differences and their intervals
#
# Two arms are compared image by image, and a positive difference favours the first. Resampling images alone treats the
# seeds as fixed. The other intervals also count how much a fresh training would differ.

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
figures.bootstrap(draws, run.study.caveat)

# %% [markdown]
# ## Validity
#
# If one of these fails, the study makes no claim.

# %%
checked = checks.table([seed.facts for seed in seeds], run.study)
show.table(checked, name="checks")
show.say(*checks.failed_attackers([seed.facts for seed in seeds]))
tables.write(run.folder, arms=arms, summary=summary, comparisons=comparisons, probes=probed, checks=checked)
