"""A study's settings, paths, fingerprints and metadata. It needs only Snakemake's libraries."""
