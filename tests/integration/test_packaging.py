"""pyproject.toml declares what the code imports, and the files generated from it are current."""

import ast
import runpy
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from parafovea.project import PACKAGE, PROJECT


def parse_requirements(lines):
    return {canonicalize_name(item.name): item.specifier for item in map(Requirement, lines)}


METADATA = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
DECLARED = parse_requirements(METADATA["dependencies"])


def test_every_imported_library_is_declared():
    imported = set()
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    top_level_names = (
        {name.partition(".")[0] for name in imported} - sys.stdlib_module_names - {"parafovea"}
    )
    providers = packages_distributions()
    required = {
        canonicalize_name(providers[name][0])
        for name in top_level_names
        if "snakemake_" not in name
    }
    assert required <= DECLARED.keys()


def test_constraints_pin_every_dependency_within_its_bounds():
    lines = (PROJECT / "constraints.txt").read_text().splitlines()
    pins = parse_requirements(line for line in lines if not line.startswith("#"))
    optional = parse_requirements(chain(*METADATA["optional-dependencies"].values()))
    for name, bounds in (DECLARED | optional).items():
        assert name in pins, f"constraints.txt lacks {name}: run `make pins`"
        (pin,) = pins[name]
        assert pin.operator == "==" and pin.version in bounds, name


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_conda_environments_are_current(name):
    generator = runpy.run_path(str(PROJECT / "workflow/scripts/write_environments.py"))
    text = (PROJECT / f"workflow/envs/{name}.yaml").read_text()
    assert text == generator["format_environments"]()[name], "run `make pins`"
    python, *conda, _, pip = yaml.safe_load(text)["dependencies"]
    assert python == "python =" + (PROJECT / ".python-version").read_text().strip()
    listed = parse_requirements(line.replace("pytorch-cpu", "torch") for line in conda + pip["pip"])
    assert DECLARED.keys() - listed.keys() == {"rich", "snakemake", "typer"}
    assert all(set(bounds) >= set(DECLARED[library]) for library, bounds in listed.items())
