"""The commands that work on a study. Snakemake schedules both `plan` and `run`."""

import os
import subprocess
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from subprocess import PIPE, STDOUT
from tempfile import NamedTemporaryFile

import typer

from parafovea.cli.run_monitor import run_with_display
from parafovea.errors import ParafoveaError
from parafovea.orchestration.pipeline import PLAN_FILE_VARIABLE
from parafovea.planner import garbage_collection
from parafovea.planner.planning import lock_study
from parafovea.project import PROJECT
from parafovea.study.config_files import read_study_file
from parafovea.study.paths import StudyPaths

SNAKEMAKE_COMMAND = (sys.executable, "-m", "snakemake")
DEFAULT_STUDY_FILE = "study.yaml"
STUDY_FILE_SUFFIXES = (".yaml", ".yml", ".json")
# On a cluster, a default of --cores would cap each job's threads.
SCHEDULING_OPTIONS = ("--cores", "-c", "--jobs", "-j", "--profile", "--executor", "-e")


def _has_option(arguments: Sequence[str], *prefixes: str) -> bool:
    return any(argument.startswith(prefixes) for argument in arguments)


def _pop_study_file(arguments: list[str]) -> str | None:
    """Remove and return a leading study file. A study defined by --config alone needs none."""
    first = arguments[0] if arguments else ""
    if first.lower().endswith(STUDY_FILE_SUFFIXES) and not first.startswith("-"):
        return arguments.pop(0)
    if not _has_option(arguments, "--configfile", "preset=") and Path(DEFAULT_STUDY_FILE).exists():
        return DEFAULT_STUDY_FILE
    if _has_option(arguments, "--config", "-C", "--help", "-h"):
        return None
    raise ParafoveaError(
        f"There is no {DEFAULT_STUDY_FILE} here. Name a study file, write one with "
        "`parafovea init`, or run the demo with --config preset=demo."
    )


def build_snakemake_arguments(arguments: Sequence[str]) -> list[str]:
    """Add the Snakefile, the study file and default options to those of `run` or `plan`."""
    arguments = list(arguments)
    study_file = _pop_study_file(arguments)
    options = ["--configfile", study_file] if study_file else []
    for option, value in pairwise(options + arguments):
        if option.startswith("--configfile") and not value.startswith("-"):
            read_study_file(Path(value))  # Snakemake's own error would not name the line
    options += ["--snakefile", str(PROJECT / "Snakefile")]
    options += ["--workflow-profile", str(PROJECT / "profiles/default")]
    if not _has_option(arguments, *SCHEDULING_OPTIONS):
        options += ["--cores", "all"]
    return options + arguments


def run_study(arguments: Sequence[str]) -> int | str:
    """The first --verbose selects Snakemake's output, and a second one is passed to Snakemake."""
    arguments = list(arguments)
    if "--verbose" in arguments:
        arguments.remove("--verbose")
        os.execv(sys.executable, [*SNAKEMAKE_COMMAND, *build_snakemake_arguments(arguments)])
    return run_with_display(build_snakemake_arguments(arguments))


def describe_plan(arguments: Sequence[str]) -> str:
    """Return the plan that a dry run with `arguments` writes, or else that run's output."""
    command = [*SNAKEMAKE_COMMAND, "--dry-run", *build_snakemake_arguments(arguments)]
    with NamedTemporaryFile("r", encoding="utf-8") as plan_file:
        environment = os.environ | {PLAN_FILE_VARIABLE: plan_file.name}
        result = subprocess.run(command, env=environment, stdout=PIPE, stderr=STDOUT, text=True)
        if result.returncode:
            raise ParafoveaError(result.stdout.split("\nError: ", 1)[-1].strip())
        return plan_file.read() or result.stdout


def clean_study(directory: Path, skip_confirmation: bool) -> None:
    """List the replaced and unreferenced artifacts in `directory`, and delete them if confirmed."""
    study_paths = StudyPaths(directory)
    if not study_paths.state_file.exists():
        raise ParafoveaError(f"{directory} is not a study directory, such as results/demo.")
    with lock_study(study_paths):
        garbage = garbage_collection.find_unused_files(study_paths)
        if not garbage:
            typer.echo(f"{directory} holds no replaced or dropped work.")
            return
        total_bytes = 0
        for location, paths in garbage.items():
            size = garbage_collection.count_reclaimable_bytes(paths)
            total_bytes += size
            names = "" if paths == [location] else f": {', '.join(path.name for path in paths)}"
            typer.echo(f"{size / 1e6:10,.1f} MB  {location}{names}")
        prompt = f"Delete these {total_bytes / 1e6:,.1f} MB for good?"
        if skip_confirmation or (sys.stdin.isatty() and typer.confirm(prompt)):
            garbage_collection.delete_files([path for paths in garbage.values() for path in paths])
            typer.echo("Deleted.")
        else:
            typer.echo("Nothing was deleted. Add --yes to delete these.")
