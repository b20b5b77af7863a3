"""Run the jobs of a study with Snakemake, locally or on a cluster."""
