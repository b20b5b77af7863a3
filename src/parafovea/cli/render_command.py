"""The options of `parafovea render`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from parafovea.stimuli.options import FitMode, Origin, Units


class BlurKind(StrEnum):
    UNIFORM = "uniform"
    FOVEATED = "foveated"


RepeatedOption = list[str] | None


def render_command(
    inputs: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    out: Annotated[Path, Option(help="The folder for the PNGs and their manifest.csv.")],
    size: Annotated[
        str, Option(help="The short side in px, WIDTHxHEIGHT, or 0 to keep the input's size.")
    ] = "256",
    fit: Annotated[
        FitMode | None,
        Option(help="Fill WIDTHxHEIGHT, or show the whole image on gray. [default: crop]"),
    ] = None,
    fov: Annotated[
        float | None, Option(help="Degrees across the short side. [default: 26]")
    ] = None,
    ppd: Annotated[float | None, Option(help="Pixels per degree, in place of --fov.")] = None,
    screen_width: Annotated[
        float | None, Option(metavar="CM", help="With --viewing-distance, in place of --fov.")
    ] = None,
    viewing_distance: Annotated[
        float | None, Option(metavar="CM", help="From the eye to the screen.")
    ] = None,
    screen_pixels: Annotated[
        int | None, Option(help="Pixels across the screen. [default: the WIDTH of --size]")
    ] = None,
    fixation: Annotated[
        RepeatedOption,
        Option(metavar="X,Y", help="* From 0,0 (top left) to 1,1. [default: 0.5,0.5]"),
    ] = None,
    fixations: Annotated[
        list[Path] | None,
        Option(metavar="TABLE", help="* A table with a row per image and fixation: image, x, y."),
    ] = None,
    fixation_units: Annotated[
        Units | None, Option(help="What x and y count, unless the table's headings say so.")
    ] = None,
    origin: Annotated[
        Origin | None, Option(help="Where 0,0 is, and which way y grows. [default: top-left]")
    ] = None,
    column: Annotated[
        RepeatedOption,
        Option(metavar="NAME=HEADING", help="* The table's heading for image, x, y or fixation."),
    ] = None,
    transform: Annotated[
        RepeatedOption,
        Option(metavar="KIND", help="* A built-in kind or file.py:name. [default: texture]"),
    ] = None,
    settings: Annotated[
        RepeatedOption,
        Option("--set", metavar="KEY=VALUE", help="* A setting of the transform, as in a study."),
    ] = None,
    scale: Annotated[
        list[float] | None, Option(help="* Window growth; 0 gives Reference. [default: 0.4]")
    ] = None,
    seed: Annotated[
        list[int] | None, Option(help="* Another seed gives another texture. [default: 0]")
    ] = None,
    same_noise: Annotated[
        bool, Option("--same-noise", help="One noise for all images and fixations, as for video.")
    ] = False,
    control: Annotated[
        RepeatedOption,
        Option(metavar="KIND", help="* Add this kind matched to each image, and Reference."),
    ] = None,
    control_set: Annotated[
        RepeatedOption, Option(metavar="KEY=VALUE", help="* A setting of the control.")
    ] = None,
    blur: Annotated[
        list[BlurKind] | None, Option(help="* Short for --control uniform_blur or foveated_blur.")
    ] = None,
    windows: Annotated[bool, Option("--windows", help="Add a copy with windows drawn.")] = False,
    codec: Annotated[
        str, Option(help="builtin, deza, or a folder or file of weights.")
    ] = "builtin",
    device: Annotated[str, Option(help="auto, cpu, cuda, cuda:1, ...")] = "auto",
    precision: Annotated[str, Option(help="auto, float32 or bfloat16.")] = "auto",
) -> None:
    """Render photographs as stimuli.

    Options marked * may be repeated. Running a command again adds only what is missing.
    """
    from parafovea.cli import render_arguments as arguments
    from parafovea.stimuli.fixations import parse_fixations
    from parafovea.stimuli.gaze_tables import GazeFormat, read_gaze_tables
    from parafovea.stimuli.paths import find_inputs
    from parafovea.stimuli.specs import RenderPlan
    from parafovea.stimuli.variants import build_variants

    if (fixations and fixation) or (column and not fixations):
        raise typer.BadParameter("give either --fixation, or --fixations with any --column.")
    output_size = arguments.parse_size(size)
    screen_ppd = arguments.compute_screen_ppd(
        output_size, screen_width, viewing_distance, screen_pixels
    )
    viewing = arguments.build_viewing(output_size, fov, ppd, screen_ppd)
    scale_settings = [f"scale={value:.10g}" for value in scale or []]
    blur_controls = [f"{name}_blur" for name in blur or []]
    variants = build_variants(
        transform or [],
        arguments.parse_setting_grid(scale_settings + (settings or [])),
        seed or [0],
        blur_controls + (control or []),
        arguments.parse_setting_grid(control_set or []),
    )
    plan = RenderPlan(variants, viewing, fit or FitMode.CROP, windows, same_noise)
    output_directory = out.expanduser().resolve()
    sources = find_inputs(inputs, output_directory)
    if fixations:
        headings = dict(map(arguments.parse_assignment, column or []))
        gaze_format = GazeFormat(fixation_units, origin, headings)
        fixations_by_source = read_gaze_tables(fixations, sources, gaze_format, plan)
    else:
        shared_fixations = parse_fixations(
            fixation or [], fixation_units or Units.FRACTION, origin or Origin.TOP_LEFT
        )
        fixations_by_source = dict.fromkeys(sources, shared_fixations)

    # These import torch, so invalid options are reported first.
    from parafovea.cli.render_output import print_result, show_progress
    from parafovea.planner.input_hashing import fingerprint_input
    from parafovea.stimuli.batch import render_batch
    from parafovea.stimuli.renderer import StimulusRenderer

    renderer = StimulusRenderer(plan, codec, device, precision, fingerprint_input)
    with show_progress() as report_progress:
        result = render_batch(
            sources, fixations_by_source, output_directory, renderer, report_progress
        )
    print_result(result, out, warn_of_cropping=bool(fixations) and fit is None)
