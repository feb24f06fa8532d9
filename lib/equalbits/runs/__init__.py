"""The cache, records, parts, and handing steps to Snakemake. No other package knows that there is a cache."""
