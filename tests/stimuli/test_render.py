"""`parafovea render`. Where the transform does not matter, a plug-in stands in for the codec."""

import math
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from support.helpers import generate_scene_pixels
from typer.testing import CliRunner

from parafovea import Foveation, plugins
from parafovea.cli.main import app
from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_file
from parafovea.io.locks import lock_beside
from parafovea.io.tables import read_csv
from parafovea.media import image_tags
from parafovea.stimuli import batch, renderer
from parafovea.transforms.codec.codecs import BuiltinCodec, load_codec
from parafovea.transforms.pixels import to_float_images, to_uint8_pixels

PIXELS = generate_scene_pixels(3, 128)
PLUGINS = """
import os
import torch

def dot(images, fixation, level=1.0):
    height, width = images.shape[-2:]
    y, x = round(fixation[1] * height), round(fixation[0] * width)
    images[..., max(0, y - 4) : max(0, y + 4), max(0, x - 4) : max(0, x + 4)] = level
    return images

def grain(images, fixation):
    return torch.rand_like(images)

def fatal(images, calls=[]):
    calls.append(1)
    if len(calls) == 3 and "DIE" in os.environ:
        os.kill(os.getpid(), 9)
    return images
"""
TOP_LEFT = "--origin top-left"
DOT = "--transform my.py:dot --set input=source"


def render(line):
    result = CliRunner().invoke(app, ["render", *line.split()], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def manifest(*columns):
    """By file, after checking that the manifest lists the folder's files, each once."""
    rows = read_csv(Path("out/manifest.csv"))
    files = [path.relative_to("out").as_posix() for path in Path("out").rglob("*.png")]
    assert sorted(row["file"] for row in rows) == sorted(files)
    return {row["file"]: [row[column] for column in columns] if columns else row for row in rows}


def pixels(name):
    return np.array(Image.open(Path("out", name)), int)


@cache
def shared_codec(name):
    """Its noise bank takes longer to make than these renderings."""
    return load_codec(name)


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(renderer, "load_codec", shared_codec)
    Path("more/deep").mkdir(parents=True)
    Path("my.py").write_text(PLUGINS)
    names = "photo.png", "more/photo.jpg", "more/deep/photo.png"
    for name, image in zip(names, PIXELS, strict=True):
        Image.fromarray(image[:96]).save(name)


@pytest.mark.parametrize("same_noise", [False, True])
def test_render_equals_foveation_and_keeps_the_aspect_ratio(same_noise):
    line = "photo.png --out out --size 0 --fixation 0.2,1 --scale 0.5 --seed 3 --fov 40"
    render(line + " --same-noise" * same_noise)
    foveate = Foveation(0.5, None, field_of_view=40, same_noise=same_noise)
    expected = foveate(to_float_images(PIXELS[:1, :96]), fixation=(0.2, 1), seed=3)
    assert np.array_equal(pixels("photo_x0.2_y1.0.png"), to_uint8_pixels(expected)[0])
    assert manifest("scale", "seed", "field_of_view", "width", "source_sha256") == {
        "photo_x0.2_y1.0.png": ["0.5", "3", "40", "128", hash_file(Path("photo.png"))]
    }


def test_two_sizes_of_one_photograph_share_their_texture(monkeypatch):
    monkeypatch.setattr(BuiltinCodec, "native_side", 64)
    render("photo.png --out out --size 96 --scale 1")
    reduced = np.array(Image.open("out/photo.png").resize((85, 64), Image.Resampling.BICUBIC))
    render("photo.png --out out --size 64 --scale 1 --seed 0 --seed 1")
    same, other = ((pixels(f"photo_seed{seed}.png") - reduced).std() for seed in (0, 1))
    assert same < other / 3


def test_each_scale_and_seed_is_rendered():
    render("photo.png --out out --size 64 --scale 0.25 --scale 0.6 --seed 1 --seed 2")
    assert manifest("scale", "seed") == {
        f"photo_scale{scale}_seed{seed}.png": [scale, seed]
        for scale in ("0.25", "0.6")
        for seed in "12"
    }
    assert len({row["sha256"] for row in manifest().values()}) == 4


def test_equal_stems_never_collide_even_over_several_calls(tmp_path):
    render("photo.png more --out out --size 64")
    render("more --out out --size 64 --scale 0")
    assert manifest("source", "kind") == {
        "photo.png": [str(tmp_path / "photo.png"), "texture"],
        "photo-2.png": [str(tmp_path / "more/photo.jpg"), "reference"],
        "deep/photo.png": [str(tmp_path / "more/deep/photo.png"), "reference"],
    }


def test_an_input_is_never_overwritten_and_outputs_are_not_taken_as_inputs():
    before = hash_file(Path("photo.png"))
    render("photo.png --out . --size 64")
    assert hash_file(Path("photo.png")) == before
    assert Image.open("photo-2.png").size == (85, 64)
    assert [render(f"more --out more/out {DOT}") for _ in "12"] == [
        "Wrote 2 files to more/out",
        "Wrote 0 files to more/out; 2 were there already",
    ]


def test_controls_and_overlays_come_for_each_fixation_even_off_the_image():
    line = "photo.png --out out --size 96 --fixation 0.5,0.5 --fixation -0.1,0.6 --scale 0.25"
    render(line)
    assert "Wrote 7 " in render(f"{line} --blur uniform --control foveated_blur --windows")
    rows = manifest()
    assert len({row["sha256"] for row in rows.values()}) == 9
    assert rows["photo_reference.png"]["kind"] == "reference"
    for start in ("photo_x0.5_y0.5", "photo_x-0.1_y0.6"):
        assert rows[f"{start}_windows.png"]["kind"] == "windows"
        for row in (rows[f"{start}_{kind}-blur.png"] for kind in ("uniform", "foveated")):
            assert row["matched_to"] == f"{start}.png"
            assert float(row["matched"]) == pytest.approx(float(row["target"]), abs=0.01)


def test_a_control_matches_any_transform_and_goes_when_it_no_longer_can():
    line = "photo.png --out out --size 64 --transform my.py:dot --blur uniform"
    render(line)
    assert manifest("matched_to")["photo_dot_uniform-blur.png"] == ["photo_dot.png"]
    Path("my.py").write_text(PLUGINS + "dot = grain")
    with pytest.raises(ParafoveaError, match="photo_dot_uniform-blur.png"):
        render(line)
    assert set(manifest()) == {"photo_dot.png"}


def test_rivals_take_the_photograph_and_are_matched_by_any_metric(monkeypatch):
    monkeypatch.setattr(renderer, "load_codec", None)
    render(
        "photo.png --out out --size 0 --fixation 0.25,0.5 --transform geisler_perry --set "
        "strength=8 --control log_polar --control-set metric=mse"
    )
    photo, (first, second) = np.array(Image.open("photo.png")), manifest()
    errors = [(pixels(name) - photo) @ [0.299, 0.587, 0.114] for name in (first, second)]
    y, x = photo.shape[0] // 2, photo.shape[1] // 4
    assert np.abs(errors[0][y - 1 : y + 1, x - 1 : x + 1]).max() < 2 < errors[0].std()
    row = manifest()[second]
    assert [float(row["target"]), float(row["matched"])] == pytest.approx(
        [np.square(error).mean() for error in errors], rel=1e-3
    )


def test_settings_reach_the_transforms_that_have_them():
    render(
        f"photo.png --out out --size 64 {DOT} --set params.level=0 --set params.level=0.2 "
        "--transform texture --scale 0.5 --transform reference"
    )
    rows = manifest("kind", "scale")
    assert (rows["photo.png"], rows["photo_reference.png"]) == (
        ["texture", "0.5"],
        ["reference", "0"],
    )
    dots = [pixels(f"photo_dot_level{level}.png")[32, 42, 0] for level in ("0", "0.2")]
    assert dots == pytest.approx([0, 51], abs=3)


def test_an_edited_file_in_params_renders_again():
    Path("gain.py").write_text("f = lambda images, file: 0 * images + float(open(file).read())")
    for level in (51, 102):
        Path("level.txt").write_text(str(level / 255))
        render("photo.png --out out --transform gain.py:f --set params.file=level.txt")
        assert Image.open("out/photo_f.png").getpixel((0, 0)) == (level,) * 3


@pytest.mark.parametrize("same_noise", [False, True])
def test_a_plugins_random_draws_follow_same_noise(same_noise):
    line = "more --out out --transform my.py:grain --set input=source --seed 0 --seed 1"
    render(f"{line} --fixation 0,0 --fixation 1,1" + " --same-noise" * same_noise)
    assert len({row["sha256"] for row in manifest().values()}) == (2 if same_noise else 8)


@pytest.mark.parametrize(
    ("options", "width", "height", "ppd"),
    [
        ("--size 200x80 --ppd 4", 200, 80, 4),
        ("--size 0 --fov 12", 128, 96, 8),
        # At 57.3 cm a centimetre is a degree.
        (f"--size 200x80 --screen-width 50 --viewing-distance {180 / math.pi}", 200, 80, 4),
        ("--size 90 --screen-width 53 --viewing-distance 60 --screen-pixels 1920", 120, 90, 37.94),
    ],
)
def test_geometry_as_labs_give_it(options, width, height, ppd):
    render(f"photo.png --out out {DOT} {options}")
    assert Image.open("out/photo_dot.png").size == (width, height)
    ((given, degrees),) = manifest("ppd", "field_of_view").values()
    assert (float(given), float(degrees)) == pytest.approx((ppd, height / ppd), rel=1e-3)


# The source is 128 × 96, and an output of 256 × 128 shows its rows 16 to 80.
@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("image,x_fraction,y_fraction\nphoto.png,0.25,0.75", ""),
        ("image,x_output_px,y_output_px\nphoto,64,96", ""),
        ("image,x_source_px,y_source_px\nPHOTO.PNG,32,64", ""),
        ("image,x_px,y_px\nphoto.png,32,64", "--fixation-units source_px"),
        ("Image;X;Y\nphoto.png;0,25;0,75", "--fixation-units fraction"),
        (
            "trial\tpic\tFIX_X\tFIX_Y\n1\tphoto.png\t64\t96\n2\tphoto.png\t64.0\t96",
            "--column image=pic --column x=FIX_X --column y=FIX_Y --fixation-units output_px",
        ),
    ],
)
def test_a_gaze_table_in_any_units_puts_the_fixation_in_one_place(table, options):
    Path("gaze.csv").write_text(table)
    render(f"photo.png --out out --size 256x128 {DOT} --fixations gaze.csv {options}")
    ((name, point),) = manifest("fixation_x", "fixation_y").items()
    assert point == ["0.25", "0.75"]
    assert pixels(name)[95:97, 63:65].min() == 255


def test_each_image_gets_its_own_rows_of_the_table(caplog):
    Path("a.csv").write_text("image,x_px,y_px\ndeep/photo.png,-32,48\nmore/photo.jpg,64,24\n")
    Path("b.csv").write_text("image,x_px,y_px\ndeep/photo.png,32,120\n")
    render(
        f"photo.png more --out out --size 0 {DOT} --fixations a.csv --fixations b.csv {TOP_LEFT}"
    )
    assert manifest("fixation_x", "fixation_y", "gaze_x") == {
        "deep/photo_dot_x-32_y48.png": ["-0.25", "0.5", "-32"],
        "deep/photo_dot_x32_y120.png": ["0.25", "1.25", "32"],
        "photo_dot_x64_y24.png": ["0.5", "0.25", "64"],
    }
    assert "no fixation" in caplog.text


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("image,x,y\nphoto.jpg,0.5,0.5", "", "--fixation-units"),
        ("image,x_fraction,y_fraction\nphoto.jpg,1,1", "--fixation-units output_px", "but --fix"),
        ("image,x_px,y_px\nphoto.jpg,50,50", "", "source's 128 × 96 pixels or the output's"),
        ("image,x_fraction,y_fraction\nphoto.jpg,64,48", "", "line 2: A fixation"),
        ("image,x_output_px,y_output_px\nphoto.jpg,-32768,0", TOP_LEFT, "image sides off"),
        ("image,x_fraction,y_fraction\nphoto.jpg,,0.5", "", "no row has values in x_fraction"),
        ("image,x_fraction,y_fraction\nphota.jpg,0,0", "", "line 2.*no input"),
        ("image,x_fraction,y_fraction\nphoto,0,0", "photo.png", "line 2.*may be"),
    ],
)
def test_a_gaze_table_is_never_guessed(table, options, message):
    Path("gaze.csv").write_text(table)
    with pytest.raises(ParafoveaError, match=message):
        render(f"more --out out {DOT} --fixations gaze.csv {options}")
    assert not list(Path().glob("out/**/*.png"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--fixation 128,128", "fixation"),
        ("--fixation 0.5", "X,Y"),
        ("--size 1920*1080", "1920x1080"),
        ("--size 7680x4320", "at most"),
        ("--ppd 40 --fov 20", "one of"),
        ("--size 1920x1080 --ppd 2", "540"),
        ("--screen-width 53 --viewing-distance 60", "--screen-pixels"),
        ("--size 1920x1080 --screen-width 0.53 --viewing-distance 0.6", "in cm"),
        ("--scale 0.01", "scale"),
        ("--scale 0 --blur uniform", "above 0"),
        ("--scale 0 --windows", "above 0"),
        ("--transform texure", "texture"),
        ("--transform lost.py:f", "not found"),
        ("--set scael=1", "scale"),
        ("--set scale", "KEY=VALUE"),
        ("--control reference", "match"),
        ("--transform foveated_blur --set match=texture", "--control"),
    ],
)
def test_wrong_options_are_refused_before_anything_is_written(options, message):
    with pytest.raises(ParafoveaError, match=message):
        render(f"photo.png --out out {options}")
    assert not Path("out").exists()


def test_a_bad_file_is_reported_after_the_good_ones():
    Path("more/bad.jpg").write_text("x")
    with pytest.raises(ParafoveaError, match=r"(?s)Wrote 2 files.*bad.jpg"):
        render(f"more --out out {DOT}")


def test_a_killed_run_resumes():
    line = "photo.png more --out out --transform my.py:fatal --set input=source"
    start = "import os; os.environ['DIE'] = ''; from parafovea.cli.main import main; main()"
    assert subprocess.run([sys.executable, "-c", start, "render", *line.split()]).returncode == -9
    assert len(manifest()) == 2
    with Path("out/manifest.csv").open("a") as file:
        file.write("photo-2_fat")
    assert render(line) == "Wrote 1 file to out; 2 were there already"
    assert set(manifest()) == {"photo_fatal.png", "photo-2_fatal.png", "deep/photo_fatal.png"}


def test_a_kill_between_a_row_and_its_file_leaves_the_true_row():
    render(f"photo.png --out out {DOT} --size 64")
    before = Path("out/manifest.csv").read_text(), Path("out/photo_dot.png").read_bytes()
    render(f"photo.png --out out {DOT} --size 96")
    Path("out/manifest.csv").write_text(
        before[0] + Path("out/manifest.csv").read_text().split("\n")[1]
    )
    Path("out/photo_dot.png").write_bytes(before[1])
    render(f"more/deep --out out {DOT}")
    assert manifest("height")["photo_dot.png"] == ["64"]


@pytest.mark.parametrize(
    "change",
    [
        lambda: Image.fromarray(PIXELS[1]).save("photo.png"),
        lambda: Path("my.py").write_text(PLUGINS.replace("1.0", "0.5")),
        lambda: Path("out/photo_dot.png").write_bytes(b""),
        lambda: Path("out/photo_dot.png").unlink(),
        lambda: "--size 64",
        lambda: "--ppd 20",
        lambda: "--set params.level=0",
    ],
)
def test_whatever_changed_is_rendered_again_in_its_place(change):
    render(f"photo.png --out out {DOT}")
    option = change()
    assert "Wrote 1 " in render(
        f"photo.png --out out {DOT} {option if isinstance(option, str) else ''}"
    )
    assert manifest("sha256") == {"photo_dot.png": [hash_file(Path("out/photo_dot.png"))]}


def test_a_folder_that_is_in_use_or_foreign_is_left_alone():
    with lock_beside(Path("out/manifest.csv")), pytest.raises(ParafoveaError, match="Another"):
        render(f"photo.png --out out {DOT}")
    Path("out/manifest.csv").write_text("my,notes\n1,2,3\n")
    with pytest.raises(ParafoveaError, match="not from"):
        render(f"photo.png --out out {DOT}")
    assert Path("out/manifest.csv").read_text() == "my,notes\n1,2,3\n"


def test_a_folder_of_format_1_is_extended_and_loses_nothing(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format-1-render", "out")
    path = Path("out/manifest.csv")
    path.write_text(path.read_text().replace(",/photos/", f",{tmp_path}/"))
    before = manifest()
    shown = hash_file(Path("out/photo.png"))
    for row in before.values():
        row["fitted"] = row.pop("sigmas")
        row["target"] = row.pop("ssim_target")
        row["matched"] = row.pop("ssim_matched")
        row["metric"] = "ssim" if row["target"] else ""
    render("more/deep --out out --size 64")
    after = manifest()
    assert set(after) == {*before, "photo-2.png"}
    assert all(after[name].items() >= row.items() for name, row in before.items())

    render("photo.png --out out --size 64")
    kept = f"earlier/photo-{shown[:8]}.png"
    assert hash_file(Path("out", kept)) == shown != hash_file(Path("out/photo.png"))
    assert manifest()[kept].items() >= (before["photo.png"] | {"file": kept}).items()


def test_format_2_opens_whole_and_nothing_is_rendered_again(tmp_path, monkeypatch):
    shutil.copytree(
        Path(__file__).parents[1] / "fixtures" / "format-2-render", ".", dirs_exist_ok=True
    )
    path = Path("out/manifest.csv")
    path.write_text(path.read_text().replace("/photos/", f"{tmp_path}/"))
    expected_rows = manifest()
    monkeypatch.setattr(renderer.StimulusRenderer, "render_stimulus", None)
    for options, file_count in {
        "--blur uniform --windows": 4,
        "--transform warp.py:darken --set params.factor_file=factor.txt --fixations gaze.csv": 1,
        "--transform geisler_perry --fixation 0.25,0.5": 1,
    }.items():
        output = render(f"photo.png --out out --size 64 --precision float32 {options}")
        assert output == f"Wrote 0 files to out; {file_count} were there already"
    rows = manifest()
    assert rows.keys() == expected_rows.keys()
    for name, expected in expected_rows.items():
        for column in ("sigmas", "ssim_target", "ssim_matched"):
            assert column not in rows[name]
            del expected[column]
        assert rows[name].items() >= expected.items()
        assert hash_file(Path("out", name)) == expected["sha256"]
    assert "factor.txt" in rows["photo_darken_x16_y48.png"]["plugin_files"]


@pytest.mark.parametrize("edited_file", ["gain.py", "in_params.txt", "opened.txt"])
def test_editing_a_file_that_a_plugin_loads_renders_it_and_its_control_again(edited_file):
    Path("patch.py").write_text(
        "import gain\n"
        "def draw(images, path):\n"
        "    texts = [open(name).read() for name in (path, 'opened' + '.txt')]\n"
        "    images[..., :8, :8] = gain.LEVEL + sum(float(text[-3:]) for text in texts)\n"
        "    return images\n"
    )
    for name in ("gain.py", "in_params.txt", "opened.txt"):
        Path(name).write_text("LEVEL = 0.2")
    command = "photo.png --out out --size 64 --transform patch.py:draw"
    command += " --set params.path=in_params.txt"
    render(command)
    plugins.unload_all()  # as in a new process
    assert "Wrote 1 " in render(f"{command} --blur uniform")
    assert "Wrote 0 " in render(f"{command} --blur uniform")
    assert pixels("photo_draw.png")[0, 0, 0] == 153
    Path(edited_file).write_text("LEVEL = 0.4")
    assert "Wrote 1 " in render(command)
    assert pixels("photo_draw.png")[0, 0, 0] == 204
    assert "Wrote 1 " in render(f"{command} --blur uniform")


def retouch_stimulus(name):
    """Return the new bytes of the file."""
    path = Path("out", name)
    Image.open(path).rotate(180).save(path)
    return path.read_bytes()


def test_retouched_stimulus_is_kept_and_flagged_until_it_is_restored(caplog):
    command = f"photo.png --out out --size 64 {DOT}"
    render(command)
    path = Path("out/photo_dot.png")
    original = path.read_bytes()
    original_sha256 = hash_file(path)
    retouched = retouch_stimulus(path.name)
    assert "Wrote 0 " in render(command)
    assert "modified after rendering" in caplog.text
    with pytest.raises(ParafoveaError, match="photo_dot.png.*modified after rendering"):
        render(f"{command} --set params.level=0")
    assert path.read_bytes() == retouched
    assert manifest("modified", "sha256") == {path.name: ["true", original_sha256]}
    path.write_bytes(original)
    assert "Wrote 0 " in render(command)
    assert manifest("modified") == {path.name: [""]}


def test_only_stimuli_of_reinterpreted_sources_are_archived(monkeypatch):
    def save_source(name, is_full_range):
        chunks = PngImagePlugin.PngInfo()
        chunks.add(b"cICP", bytes([1, 13, 0, is_full_range]))
        Image.fromarray(PIXELS[0]).save(name, pnginfo=chunks)

    save_source("narrow.png", is_full_range=False)
    save_source("full.png", is_full_range=True)
    command = f"photo.png narrow.png full.png --out out --size 64 {DOT}"
    with monkeypatch.context() as patch:  # as format 2, which ignored the range flag
        patch.setattr(batch, "is_reinterpreted", lambda path: False)
        patch.setattr(image_tags, "is_narrow_range", lambda image, file: False)
        render(command)
    previous_bytes = Path("out/narrow_dot.png").read_bytes()
    assert "Wrote 1 " in render(command)
    (archived_path,) = Path("out/earlier").iterdir()
    assert archived_path.read_bytes() == previous_bytes != Path("out/narrow_dot.png").read_bytes()
    assert "Wrote 0 " in render(command)


def test_retouched_stimulus_survives_a_new_revision(monkeypatch):
    render(f"photo.png --out out --size 64 {DOT}")
    retouched = retouch_stimulus("photo_dot.png")
    monkeypatch.setattr(renderer, "READING_REVISION", 99)
    with pytest.raises(ParafoveaError, match="modified after rendering"):
        render(f"photo.png --out out --size 64 {DOT}")
    assert Path("out/photo_dot.png").read_bytes() == retouched


def test_retouched_control_is_not_deleted_when_matching_fails():
    command = "photo.png --out out --size 64 --transform my.py:dot --blur uniform"
    render(command)
    retouched = retouch_stimulus("photo_dot_uniform-blur.png")
    Path("my.py").write_text(PLUGINS + "dot = grain")
    with pytest.raises(ParafoveaError, match="photo_dot_uniform-blur.png"):
        render(command)
    assert Path("out/photo_dot_uniform-blur.png").read_bytes() == retouched


def test_control_is_not_matched_to_a_retouched_target():
    command = f"photo.png --out out --size 64 {DOT}"
    render(command)
    retouch_stimulus("photo_dot.png")
    with pytest.raises(ParafoveaError, match="needs an unmodified photo_dot.png"):
        render(f"{command} --blur uniform")
    assert manifest("modified") == {"photo_dot.png": ["true"]}


def test_file_that_appears_during_rendering_is_kept():
    Path("slow.py").write_text(
        "from pathlib import Path\n"
        "def save(images):\n"
        "    Path('out/photo_save.png').write_text('mine')\n"
        "    return images\n"
    )
    with pytest.raises(ParafoveaError, match="is kept"):
        render("photo.png --out out --size 64 --transform slow.py:save")
    assert Path("out/photo_save.png").read_text() == "mine"


def test_user_files_links_and_manifest_cells_are_kept(monkeypatch):
    Path("out/earlier").mkdir(parents=True)
    Path("out/photo_dot.png").symlink_to("unmounted.png")
    render(f"photo.png --out out --size 64 {DOT}")
    assert Path("out/photo_dot.png").is_symlink()
    header, row = Path("out/manifest.csv").read_text().splitlines()
    Path("out/manifest.csv").write_text(f"{header},note\n{row},practice\n")
    sha256 = hash_file(Path("out/photo-2_dot.png"))
    user_file = Path(f"out/earlier/photo-2_dot-{sha256[:8]}.png")
    user_file.write_text("mine")
    monkeypatch.setattr(renderer, "READING_REVISION", 99)
    render(f"photo.png --out out --size 96 {DOT}")
    assert user_file.read_text() == "mine"
    archived_row, new_row = sorted(read_csv(Path("out/manifest.csv")), key=lambda row: row["file"])
    assert hash_file(Path("out", archived_row["file"])) == sha256
    assert new_row["note"] == "practice"


@pytest.mark.parametrize(("size", "is_reported"), [(192, False), (200, True)])
def test_enlarging_more_than_twice_is_reported(size, is_reported, caplog):
    render(f"photo.png --out out --size {size} {DOT}")
    assert ("photo.png: 2.1 times" in caplog.text) == is_reported
    assert ("enlarged" in caplog.text) == is_reported


@pytest.mark.parametrize("extension", ["gif", "png", "webp", "tif", "mpo"])
def test_animation_is_reported(extension, caplog):
    first, *others = map(Image.fromarray, PIXELS)
    first.save(f"clip.{extension}", save_all=True, append_images=others)
    render(f"photo.png clip.{extension} --out out --size 64 {DOT}")
    assert "photo.png" not in caplog.text
    # Cameras store previews and gain maps as MPO frames.
    assert ("only the first was rendered" in caplog.text) == (extension != "mpo")
