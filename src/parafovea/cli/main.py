"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from parafovea import __version__
from parafovea.cli.render_command import render_command
from parafovea.errors import ParafoveaError
from parafovea.io.files import describe_error
from parafovea.project import PROJECT

app = typer.Typer(
    help="Render scenes as peripheral vision encodes them, and study networks trained on them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
FORWARD_ARGUMENTS = {"allow_extra_args": True, "ignore_unknown_options": True}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"parafovea {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


@app.command("run", context_settings=FORWARD_ARGUMENTS)
def run_command() -> None:
    """Run a study: parafovea run [STUDY.yaml]

    Without a file it takes ./study.yaml. It uses all cores unless --cores says otherwise.
    --verbose shows Snakemake's output in place of the progress display, and all other arguments
    go to Snakemake.
    """
    from parafovea.cli.studies import run_study

    sys.exit(run_study(sys.argv[2:]))  # the parser drops "--"


@app.command("plan", context_settings=FORWARD_ARGUMENTS)
def plan_command(context: typer.Context) -> None:
    """Print the jobs, disk and time that a study still needs, and what it would replace.

    Takes the same arguments as run.
    """
    from parafovea.cli.studies import describe_plan

    typer.echo(describe_plan(context.args))


@app.command("clean")
def clean_command(
    directory: Annotated[
        Path, typer.Argument(metavar="folder", help="A study's folder, such as results/demo.")
    ],
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking.")] = False,
) -> None:
    """List a study's replaced and dropped work, and delete it if you agree."""
    from parafovea.cli.studies import clean_study

    clean_study(directory, skip_confirmation=yes)


SCHEMA_URL = (PROJECT / "workflow/schemas/study.schema.json").as_uri()
SCHEMA_COMMENT = f"# yaml-language-server: $schema={SCHEMA_URL}\n"


@app.command("init")
def init_command(
    path: Annotated[Path, typer.Argument(help="The file to write.")] = Path("study.yaml"),
    slurm: Annotated[bool, typer.Option("--slurm", help="Also write profiles/slurm/.")] = False,
) -> None:
    """Write a commented study file."""
    templates_by_path = {path: "config/config.yaml"}
    if slurm:
        templates_by_path[Path("profiles/slurm/config.yaml")] = "profiles/slurm/config.yaml"
    if existing_path := next(filter(Path.exists, templates_by_path), None):
        raise ParafoveaError(f"{existing_path} exists already, and was not overwritten.")
    for target, template in templates_by_path.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        header = SCHEMA_COMMENT if target == path else ""
        target.write_bytes(header.encode() + (PROJECT / template).read_bytes())
    typer.echo(f"Wrote {path}. Edit it, then: parafovea run {path}")


app.command("render")(render_command)


def main() -> None:
    logging.basicConfig(format="%(message)s")
    try:
        app()
    except (ParafoveaError, OSError) as error:
        raise SystemExit(f"Error: {describe_error(error)}") from None
