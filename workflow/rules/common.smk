import runpy
from pathlib import Path

# A module that is read from a URL has no files beside it, and uses the installed package.
BOOTSTRAP_SCRIPT = Path(workflow.snakefile).parents[1] / "scripts/bootstrap.py"
if BOOTSTRAP_SCRIPT.exists():
    runpy.run_path(str(BOOTSTRAP_SCRIPT))

from parafovea.orchestration.pipeline import get_or_create_pipeline

pipeline = get_or_create_pipeline(workflow, config)
study = pipeline.study
paths = study.paths


wildcard_constraints:
    backbone="[^/]+",
    experiment="[^/]+",
    rendering="[^/]+",
    system="[^/]+",
    run=r"\d+",
    shard=r"\d+",
