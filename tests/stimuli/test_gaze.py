"""Gaze tables as trackers export them, through `parafovea render`."""

import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from PIL import Image
from typer.testing import CliRunner

from parafovea.cli.main import app
from parafovea.errors import ParafoveaError
from parafovea.io.tables import read_csv
from parafovea.stimuli.fixations import create_fixation
from parafovea.stimuli.options import FitMode, Origin, Units
from parafovea.stimuli.placement import place_source
from parafovea.transforms.viewing import ViewingGeometry

EYELINK = "--column x=CURRENT_FIX_X --column y=CURRENT_FIX_Y --fixation-units output_px"
TOBII = "--column image=Media --column x=Point_X --column y=Point_Y --fixation-units output_px"
PUPIL = "--column x=norm_pos_x --column y=norm_pos_y --fixation-units fraction"
TWO_POINTS = [(0.5, 0.5), (0.25, 0.25)]


@pytest.fixture(autouse=True)
def _copy_cases(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "gaze", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def render_points(options, inputs="images", columns=("fixation_x", "fixation_y")):
    command = f"render {inputs} --out out --size 128x72 --transform geisler_perry {options}"
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    rows = read_csv(Path("out/manifest.csv"))
    assert len(rows) == len(list(Path("out").glob("*.png")))
    return [tuple(float(row[column]) for column in columns) for row in rows]


@pytest.mark.parametrize(
    ("options", "expected_points", "expected_warning"),
    [
        (
            "centre_origin.csv --origin centre-up",
            [*TWO_POINTS, (0.125, 0.625), (0.75, 0.875)],
            None,
        ),
        (f"bottom_left.csv {PUPIL} --origin bottom-left", [(0.25, 0.1), (0.5, 0.5)], None),
        ("other_screen.csv --origin top-left", [(2, 2), (3.125, 200 / 72)], None),
        (f"missing_dot.txt {EYELINK} --column image=picture", TWO_POINTS, "skipped 1 of 3 rows"),
        (f"samples.tsv {TOBII}", TWO_POINTS, "skipped 2 of 8 rows"),
        (f"utf16.txt {EYELINK} --column image=picture", TWO_POINTS, None),
        (f"utf16.txt {EYELINK}", TWO_POINTS, None),
    ],
)
def test_tracker_exports_give_the_recorded_points(
    options, expected_points, expected_warning, caplog
):
    np.testing.assert_allclose(render_points(f"--fixations {options}"), expected_points)
    assert (expected_warning in caplog.text) if expected_warning else not caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("centre_origin.csv", "3 of 4 fixations are off the image.*--origin"),
        ("other_screen.csv", "2 of 2 fixations are off the image"),
        (f"bottom_left.csv {PUPIL}", "Pupil Core.*--origin bottom-left"),
        ("bottom_left.csv", "'norm_pos_x'.*--column x=HEADING"),
        ("scanpaths.json", "is JSON.*a row per fixation, with the columns image, x and y"),
    ],
)
def test_ambiguous_exports_are_refused(options, message):
    with pytest.raises(ParafoveaError, match=message):
        render_points(f"--fixations {options}")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("x_norm,y_norm,on_surf\n0.2,0.3,True", "x=x_norm y=y_norm", "--origin bottom-left"),
        ("logged_time,gaze_x,gaze_y\n1,20,30", "x=gaze_x y=gaze_y", "--origin centre-up"),
        ("x,y\n0.2,0.3", "", "all coordinates are below 1"),
        ("pic,x,y\nwide,1,2\ntall,3,4", "", "'pic' names images other than the input"),
        ("pic,x,y\ntall.png,3,4", "", "such as 'tall.png'"),
        ("x,y\n1,2\nleft,3", "", "line 3: x is 'left'"),
    ],
)
def test_signs_of_another_frame_or_image_are_refused(table, options, message):
    Path("gaze.csv").write_text(table)
    columns = " ".join(f"--column {assignment}" for assignment in options.split())
    with pytest.raises(ParafoveaError, match=message):
        render_points(f"--fixations gaze.csv --fixation-units output_px {columns}")


def test_eyelink_sample_report_is_not_taken_for_iohub():
    Path("gaze.csv").write_text("AVERAGE_GAZE_X,AVERAGE_GAZE_Y\n64,36\nNaN,NaN\n32,18")
    options = "--column x=AVERAGE_GAZE_X --column y=AVERAGE_GAZE_Y --fixation-units output_px"
    assert render_points(f"--fixations gaze.csv {options}") == TWO_POINTS


def test_several_inputs_need_an_image_column():
    with pytest.raises(ParafoveaError, match="no column 'image'"):
        render_points(f"--fixations utf16.txt {EYELINK}", "images portrait")


def test_consecutive_samples_with_one_identifier_are_averaged():
    Path("gaze.csv").write_text("id,x_px,y_px\n1,63,35\n1,65,37\n,50,20\n2,32,18\n1,96,54")
    points = render_points("--fixations gaze.csv --column fixation=id")
    assert points == [*TWO_POINTS, (0.75, 0.75)]


def test_workbook_gives_the_same_points():
    workbook = openpyxl.Workbook()
    for row in [("x_px", "y_px"), (64, 36.0), ("#N/A", None), (32, 18)]:
        workbook.active.append(row)
    workbook.save("gaze.xlsx")
    assert render_points("--fixations gaze.xlsx") == TWO_POINTS


def test_padding_shows_the_whole_source_and_cropping_is_reported(caplog):
    render_points("--fixations letterbox.csv", "portrait")
    assert "add --fit pad" in caplog.text
    points = render_points(
        "--fixations letterbox.csv --fit pad", "portrait", ("source_x", "source_y")
    )
    assert points == [pytest.approx((0.148, 0.111), abs=0.001)]

    render_points("--fit pad --transform source", "portrait", columns=())
    expected = Image.new("RGB", (128, 72), (128, 128, 128))
    expected.paste(Image.open("portrait/tall.png").resize((54, 72)), (37, 0))
    difference = np.array(Image.open("out/tall_source.png"), int) - np.array(expected)
    assert np.abs(difference).mean() < 1


def test_another_origin_renders_again():
    assert render_points("--fixation 0.25,0.25") == [(0.25, 0.25)]
    assert render_points("--fixation 0.25,0.25 --origin bottom-left") == [(0.25, 0.75)]
    assert render_points("--fixation 0.25,0.25 --origin centre-down") == [(0.75, 0.75)]


@pytest.mark.parametrize("fit_mode", FitMode)
@pytest.mark.parametrize("origin", Origin)
def test_source_pixels_map_back_to_themselves(origin, fit_mode):
    generator = np.random.default_rng(0)
    for _ in range(20):
        height, width, *output_shape = generator.integers(100, 300, 4).tolist()
        placement = place_source((height, width), ViewingGeometry(tuple(output_shape)), fit_mode)
        x, y = generator.uniform(0, 1, 2) * (width, height)
        coordinates = {
            "top-left": (x, y),
            "bottom-left": (x, height - y),
            "centre-up": (x - width / 2, height / 2 - y),
            "centre-down": (x - width / 2, y - height / 2),
        }[origin]
        point = create_fixation(*coordinates, Units.SOURCE_PX, origin).locate_in_output(placement)
        assert placement.map_to_source(point) == pytest.approx((x / width, y / height))
