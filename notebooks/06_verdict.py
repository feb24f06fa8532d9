# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 6. The verdict
#
# One pair of arms, named before the run, is read by one rule. Nothing else on this page is a claim. The first arm
# keeps its accuracy if the interval rules out a loss of one point. It leaks less if its attacker scores at least 0.5 dB
# lower, with the interval and every seed on that side.

# %% tags=["parameters"]
study = "quick"  # a bundled name, a YAML file, or the folder of a run or a record
out = ""  # the run's folder, if not outputs/runs/<study>

# %%
from equalbits import files, paths
from equalbits.analysis import tables, verdict
from equalbits.report import figures, finding, show
from equalbits.runs import notebook

run = notebook.start(paths.VERDICT, study, out)
summary, comparisons, checks = (tables.read(run.inputs, name) for name in ("summary", "comparisons", "checks"))
show.heading(run.study)

# %%
if len(secrets := tables.read_if_any(run.inputs, "secrets_summary")):
    show.say(
        "This is how often a probe that has the message and the true label names each secret. Every value of a secret",
        "counts the same, however rare. No attacker with the same knowledge could pass the ceiling on these images.",
    )
    show.table(show.secrets(secrets), name="secrets")

# %%
failed = tables.failed_attacks(summary)
decided = verdict.decide(comparisons, checks, run.study, failed)
files.write_json(run.folder / "verdict.json", decided)
found = finding.Finding(decided, run.study.public(), summary, comparisons)
show.say(found.headline, *found.sizes, *found.certainty, f"(Outcome {decided['outcome']}.)", name="verdict")
show.table(checks[checks["result"] != "passed"])

# %% [markdown]
# ## Accuracy against leakage
#
# Up and to the left is better. A message with no leakage lets the attacker draw no more than the true label would.

# %%
show.figure(figures.tradeoff(summary, decided["caveat"]), "tradeoff", "Each arm's accuracy against its leakage.", 150)

# %% [markdown]
# ## The arms that no other beats
#
# One arm beats another if it is better in accuracy, leakage, mean bits or the client's time, and worse in none of them.
# Times within a quarter of each other count as equal. This compares means, with no interval.

# %%
ranked = summary.assign(beaten_by=tables.beaten_by(summary)).dropna(subset="beaten_by")
ranked["unbeaten"] = ranked["beaten_by"] == ""
show.table(ranked, "arm unbeaten accuracy excess mean_bits client_ms beaten_by", name="unbeaten")

# %% [markdown]
# ## Seed by seed
#
# A difference in leakage counts only from 0.5 dB. The intervals differ in what they take to be random.

# %%
first, second = run.study.primary
leak = comparisons.query("first == @first and second == @second and metric == 'leak' and attacker == @tables.COUNTED")
drawn = figures.seeds_and_intervals(leak, run.study.seeds, decided["caveat"])
show.figure(drawn, "seeds", "The difference in leakage in each seed, and its intervals.", 130)

# %% [markdown]
# ## Every pair
#
# A positive difference favours the first arm. When that arm keeps its accuracy, the outcome is **S** if it leaks less,
# **E** if the two leak alike and **X** if it leaks more. When it loses accuracy, the outcome is **T** if it leaks less
# and **A** otherwise. **U** is unresolved.

# %%
readings = verdict.readings(comparisons, run.study, failed)
tables.write(run.folder, readings=readings)
show.table(
    readings, "first second d_accuracy d_leak outcome db_per_point d_nll wins_on_nll d_ssim ssim_outcome", "pairs"
)
