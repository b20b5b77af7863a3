import pandas as pd
import pytest
from support.helpers import PLUGIN_CONFIG, run_study

from parafovea.errors import ParafoveaError
from parafovea.schema import to_config
from parafovea.study.settings import resolve_settings

TEXTURES = {"sweep": {"transform": "texture", "scale": [0.25, "0.60"]}}


def test_list_expands_system_and_its_matched_controls():
    settings = resolve_settings(
        {
            "systems": TEXTURES
            | {
                "rings": {"transform": "foveated_blur", "match": "sweep", "augment": ["crop"]},
                "one": {"transform": "log_polar", "match": "sweep-0.6"},
            }
        }
    )
    systems = settings.systems
    assert list(systems) == ["sweep-0.25", "sweep-0.6", "rings-0.25", "rings-0.6", "one"]
    control = systems["rings-0.6"]
    assert (control.transform.match, control.transform.scale) == ("sweep-0.6", 0.6)
    assert to_config(control.swept) == {"group": "rings", "key": "scale", "value": 0.6}
    assert resolve_settings(settings.to_stored_config()) == settings


def test_plugin_list_parameter_expands_only_under_sweep():
    entry = {"transform": "my.py:f", "params": {"colour": [1, 0, 0]}, "sweep": {"gain": [1, 2]}}
    systems = resolve_settings({"systems": {"mine": entry}}).systems
    assert systems["mine-2"].transform.params == {"colour": [1, 0, 0], "gain": 2}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"transform": "texture", "scale": [0.3, 0.4], "noise_seed": [1, 2]}, "one setting"),
        ({"transform": "texture", "scale": []}, "needs a list of values"),
        ({"transform": "texture", "scale": [0.3, "wide"]}, "other.scale: 'wide' is not a number"),
        ({"transform": "texture", "scale": [0.3, 0.30]}, "'other-0.3' is listed twice"),
        ({"transform": "texture", "scale": [0.3, 7]}, "other-7.scale: 7 is more than 2"),
        ({"transform": "texture", "noise_seed": list(range(40))}, "1 to 32 entries, not 42"),
        ({"transform": "log_polar", "match": "sweep", "a": [1, 2]}, "cannot have its own"),
        ({"transform": "uniform_blur"}, "match: must be given, or sigma"),
        ({"transform": "uniform_blur", "match": "sweep", "sigma": 2}, "beside `match`"),
        ({"transform": "geisler_perry", "metric": "lpips"}, "metric: needs a `match`"),
        ({"transform": "log_polar", "match": "sweep", "fit": {"a": [1, 2]}}, "only samples"),
        ({"transform": "log_polar", "match": "sweep", "fit": {"samples": [0, 99]}}, "less than 16"),
        ({"transform": "my.py:f", "match": "sweep"}, "must name what to fit"),
        ({"transform": "my.py:f", "match": "sweep", "fit": {"x": [5, 0]}}, "from low to high"),
    ],
)
def test_rejects_invalid_system_by_key(entry, message):
    with pytest.raises(ParafoveaError, match=message):
        resolve_settings({"systems": TEXTURES | {"other": entry}})


def test_sweep_without_codec_writes_tables_and_figure(study_directory):
    systems = {
        "photo": {"transform": "source"},
        "blur": {"transform": "uniform_blur", "input": "source", "sigma": [1, 2]},
        "acuity": {"transform": "geisler_perry", "input": "source", "match": "blur"},
    }
    experiments = {"aperture": {"levels": [0, 6, 13]}}
    study = run_study(
        PLUGIN_CONFIG | {"name": "s", "systems": systems, "experiments": experiments},
        study_directory,
    )
    fits = pd.read_csv(study.paths.get_table_file("sigmas")).set_index("system")
    assert fits.sweep_value.to_dict() == {"acuity-1": 1, "acuity-2": 2}
    assert fits.value.is_monotonic_increasing and (fits.matched - fits.target).abs().max() < 0.005
    accuracy = pd.read_csv(study.paths.get_table_file("accuracy"))
    assert set(accuracy[accuracy.sweep == "blur"].system) == {"blur-1", "blur-2"}
    curves = accuracy[accuracy.system == "photo"].pivot(
        index="x", columns="target", values="accuracy"
    )
    assert (curves.window[0], curves.scotoma[13], curves.window[13]) == (50, 50, curves.scotoma[0])
    assert "figures/small/sweeps.pdf" in study.paths.report_file.read_text()
    assert not (study.paths.root / "images/_reference").exists()
