"""Generate workflow/envs/*.yaml from the dependencies in pyproject.toml.

Snakemake copies an environment file before building it, so the file cannot include another one.
"""

import tomllib
from pathlib import Path

import yaml
from packaging.requirements import Requirement

PROJECT = Path(__file__).resolve().parents[2]
HEADER = "# Generated from pyproject.toml by `make pins`.\n"
UNUSED_BY_JOBS = {"rich", "snakemake", "typer"}


def format_environment(conda_requirements: list[str], pip_requirements: list[str]) -> str:
    python = "python =" + (PROJECT / ".python-version").read_text().strip()
    dependencies = [python, *conda_requirements, "pip", {"pip": pip_requirements}]
    return HEADER + yaml.safe_dump({"channels": ["conda-forge"], "dependencies": dependencies})


def format_environments() -> dict[str, str]:
    """The YAML text of each environment, by its name."""
    metadata = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    requirements = {Requirement(line).name: line for line in metadata["dependencies"]}
    torch = requirements.pop("torch")
    torchvision = requirements.pop("torchvision")
    common = [line for name, line in requirements.items() if name not in UNUSED_BY_JOBS]
    return {
        "cpu": format_environment([torch.replace("torch", "pytorch-cpu"), torchvision], common),
        # conda would select a CPU build on a login node, whereas PyPI's torch always has CUDA.
        # Its 2.10 uses CUDA 12.8, which supports a cluster's V100s and older drivers.
        "cuda": format_environment([], [f"{torch},<2.11", torchvision, *common]),
    }


if __name__ == "__main__":
    for name, text in format_environments().items():
        (PROJECT / f"workflow/envs/{name}.yaml").write_text(text)
