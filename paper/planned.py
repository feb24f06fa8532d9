"""Preregistered studies that take many hours. Each is listed as not run, or else reported in full."""

from records import Record, table

from equalbits.report.finding import Finding

PLANNED = {
    "sealed": "the rest of the original's first study: its other arms and caps, its choice among candidate formats, "
    "its larger decoder, its repeated decoders and its probes",
    "replication": "the original's second study, with six new seeds and the larger decoder",
    "matched": "the test of the fair opponent in six further seeds, with convolutional attackers and MATCH@256. Its "
    "plan makes it the confirmatory one, in place of `matched-cpu`",
    "cut1": "the main comparison with an earlier cut",
    "end-to-end": "the main comparison with a client that trains too",
    "resnet": "the main comparison with a residual network",
    "fashion": "the main comparison on Fashion-MNIST",
}


def list_unrun(kept: dict[str, Record]) -> None:
    print(*(f"- **Not run:** `{name}`, {what}." for name, what in PLANNED.items() if name not in kept), sep="\n")


def report(ours: Record) -> None:
    """A section for one record, in the words of its own report."""
    found, name = Finding(ours.verdict, ours.study, ours.summary, ours.comparisons), ours.name
    ours.save("tradeoff", ours.figure())
    print(f"\n## The record `{name}`\n")
    print(found.headline, *found.sizes, *found.certainty, f"@fig-{name} and @tbl-{name} give every arm.\n")
    print(
        f"![Accuracy against leakage in `{name}`. From [this notebook](records/{name}/06_verdict.html).]"
        f'(_figures/{name}-tradeoff.svg){{#fig-{name} width=75% fig-alt="A point for each arm of the table below."}}\n'
    )
    table(ours.arms_table())
    print(
        f"\n: Means over the seeds of `{name}`. From [this notebook](records/{name}/05_stats.html). {{#tbl-{name}}}\n"
    )
