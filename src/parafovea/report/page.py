"""Render the report's template."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from parafovea.analysis.claims import get_role_names, load_claims, map_roles_to_systems
from parafovea.analysis.names import get_measure_label
from parafovea.data.manifest import Manifest
from parafovea.jobs.figure_specs import list_figures
from parafovea.jobs.sources import get_duplicates_path
from parafovea.migrations.format1_tables import read_upgraded_rows
from parafovea.quality.registry import METRICS
from parafovea.readers.tables import Row
from parafovea.report.claims import format_verdict_counts, group_claims
from parafovea.report.findings import build_columns, build_overview_tables, group_pairwise_tests
from parafovea.report.formatting import (
    append_unit,
    choose_decimals,
    format_count,
    format_interval,
    format_number,
    list_remarks,
)
from parafovea.report.methods import generate_methods
from parafovea.report.statistical_methods import describe_headline_checkpoint
from parafovea.report.underperforming_runs import describe_underperforming_runs
from parafovea.schema import to_config
from parafovea.study import plugin_copies
from parafovea.study.model import Study
from parafovea.study.plugin_files import list_study_plugins

DISPLAY_DPI = 112
EMBEDDED_DPI = 170  # sharp on a dense screen, at a fraction of the bytes of a figure for print
WEBP_MAX_SIDE = 16_000


def _encode_figure(png_path: Path) -> dict[str, object]:
    """Return a figure's base64 WebP data, its caption, and its width in CSS pixels."""
    with Image.open(png_path) as image:
        caption = image.info["Description"]
        width_inches = image.width / image.info["dpi"][0]
        thumbnail = image.convert("RGB")
    max_size = (round(width_inches * EMBEDDED_DPI), WEBP_MAX_SIDE)
    thumbnail.thumbnail(max_size, Image.Resampling.LANCZOS)
    buffer = io.BytesIO()
    thumbnail.save(buffer, "WEBP", quality=85)
    data = base64.b64encode(buffer.getvalue()).decode()
    return {"data": data, "caption": caption, "width": round(width_inches * DISPLAY_DPI)}


def _map_paper_names_to_systems(study: Study) -> dict[str, str]:
    """Return the study's system for each name that the paper's claims use."""
    role_names = get_role_names()
    claimed_roles = {
        role
        for claim in load_claims(study.settings.paper)
        for role in claim.hypothesis.list_systems(role_names)
    }
    configs = {name: to_config(spec) for name, spec in study.settings.systems.items()}
    return {
        role_names[role]: system
        for role, system in map_roles_to_systems(configs).items()
        if role in claimed_roles
    }


def _list_plugin_directories(study: Study) -> list[str]:
    directories = {
        plugin_copies.get_copy_directory(study, reference, {})
        for reference, _ in list_study_plugins(study)
    }
    return sorted(f"plugins/{directory.name}" for directory in directories if directory.exists())


def _create_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_number"] = format_number
    environment.filters["sentence_case"] = lambda text: text[:1].upper() + text[1:]
    environment.globals |= {
        "append_unit": append_unit,
        "choose_decimals": choose_decimals,
        "format_count": format_count,
        "format_interval": format_interval,
        "format_verdict_counts": format_verdict_counts,
        "get_measure_label": get_measure_label,
        "list_remarks": list_remarks,
    }
    return environment


def render_report(study: Study) -> str:
    """Return the report as one self-contained HTML page.

    The templates are not type-checked, so they get only plain values, objects of this package,
    and `settings`, of which they read only the keys of the study file.
    """
    paths = study.paths
    settings = study.settings
    manifest = Manifest.read(paths.manifest_file)
    measures = read_upgraded_rows(study, "measures")
    tests = read_upgraded_rows(study, "tests")
    columns = {backbone: build_columns(measures, backbone) for backbone in settings.backbones}
    quality: dict[str, dict[str, Row]] = {}
    for row in read_upgraded_rows(study, "image_quality"):
        quality.setdefault(row["system"], {})[row["metric"]] = row
    duplicates_path = get_duplicates_path(study)
    template = _create_environment().get_template("report.html.j2")
    return template.render(
        settings=settings,
        is_generated=settings.dataset.is_generated,
        class_count=len(study.classes),
        test_image_count=sum(row.split == "test" for row in manifest.rows),
        trained_backbones=list(study.trained_backbones),
        systems_by_backbone={name: study.list_systems(name) for name in settings.backbones},
        hypotheses=read_upgraded_rows(study, "hypotheses") if study.has_hypotheses else [],
        underperforming_runs=list(describe_underperforming_runs(study)),
        headlines={
            name: describe_headline_checkpoint(study, name) for name in study.trained_backbones
        },
        columns=columns,
        overviews={name: build_overview_tables(columns[name]) for name in settings.backbones},
        pairs={name: group_pairwise_tests(tests, name) for name in settings.backbones},
        claims=group_claims(read_upgraded_rows(study, "claims")),
        system_by_paper_name=_map_paper_names_to_systems(study),
        methods=generate_methods(study, manifest),
        sigmas=read_upgraded_rows(study, "sigmas"),
        quality=quality,
        metric_labels={key: metric.label for key, metric in METRICS.items()},
        figures={
            spec.name: _encode_figure(paths.get_figure_file(spec.name, "png"))
            for spec in list_figures(study)
        },
        duplicates_path=duplicates_path.exists() and duplicates_path.relative_to(paths.root),
        plugin_directories=_list_plugin_directories(study),
        config_text=paths.config_file.read_text(encoding="utf-8"),
    )
