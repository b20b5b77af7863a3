import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps
from support.helpers import generate_scene_pixels

from parafovea.data.listing import iterate_image_paths
from parafovea.errors import ParafoveaError
from parafovea.media.colour_headers import is_reinterpreted
from parafovea.media.reading import crop_centre_square, read_rgb

COLOUR = generate_scene_pixels(1, 64)[0, :48]
GRAY = COLOUR[..., 1]
RGB = Image.fromarray(COLOUR)
CASES = Path(__file__).parents[1] / "fixtures" / "images"
P3_PROFILE = imagecodecs.cms_profile("displayp3")
# Linear Display P3 to linear sRGB, from their primaries.
P3_TO_SRGB = np.array(
    [[1.22494, -0.22494, 0], [-0.04206, 1.04206, 0], [-0.01964, -0.07864, 1.09827]]
)


def write_png(path, width, height, bits, rows=b"", colour_type=2, chunks=()):
    """Write a PNG, RGB by default, with a depth or size that Pillow cannot write."""
    header = struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, *chunks, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def encode_png_rows(values, bits):
    bit_planes = (values.reshape(len(values), -1, 1).astype(int) >> np.arange(bits)[::-1]) & 1
    return b"".join(b"\0" + np.packbits(row).tobytes() for row in bit_planes)


def measure_error(path, expected):
    return np.abs(np.array(read_rgb(path), int) - np.atleast_3d(expected))


def decode_srgb(pixels):
    encoded = pixels / 255
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def encode_srgb(values):
    values = values.clip(0, 1)
    return 255 * np.where(values <= 0.0031308, 12.92 * values, 1.055 * values ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize(
    ("name", "image", "options", "expected"),
    [
        ("png named.JPG", RGB, {"format": "PNG"}, COLOUR),
        ("café.tiff", RGB, {"compression": "tiff_lzw"}, COLOUR),
        ("a.webp", RGB, {"lossless": True}, COLOUR),
        ("a.bmp", RGB, {}, COLOUR),
        ("alpha.png", RGB.convert("RGBA"), {}, COLOUR),
        ("cmyk.tif", RGB.convert("CMYK"), {}, COLOUR),
        ("gray.png", Image.fromarray(GRAY), {}, GRAY[..., None]),
        ("gray alpha.png", Image.fromarray(GRAY).convert("LA"), {}, GRAY[..., None]),
        ("palette.png", Image.fromarray(GRAY).convert("P"), {}, GRAY[..., None]),
        ("16.png", Image.fromarray(GRAY.astype(np.uint16) * 257), {}, GRAY[..., None]),
        ("16.tif", Image.fromarray(GRAY.astype(np.uint16) * 257), {}, GRAY[..., None]),
        ("16.pgm", Image.fromarray(GRAY.astype(np.uint16) * 257), {}, GRAY[..., None]),
        ("clear.png", Image.new("RGBA", (64, 48), (9, 9, 9, 0)), {}, 128),
    ],
)
def test_lossless_formats_decode_to_the_same_pixels(tmp_path, name, image, options, expected):
    image.save(tmp_path / name, **options)
    assert np.array_equal(read_rgb(tmp_path / name), np.broadcast_to(expected, COLOUR.shape))


def test_decodes_16_bit_colour(tmp_path):
    rows = b"".join(b"\0" + (row.astype(np.uint16) * 257).astype(">u2").tobytes() for row in COLOUR)
    assert np.array_equal(read_rgb(write_png(tmp_path / "a.png", 64, 48, 16, rows)), COLOUR)


def test_cmyk_jpeg_is_not_inverted(tmp_path):
    RGB.convert("CMYK").save(tmp_path / "a.jpg", quality=100)
    assert np.abs(np.array(read_rgb(tmp_path / "a.jpg"), int) - COLOUR).max() <= 3


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation", [2, 6])
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    stored = ImageOps.mirror(RGB) if orientation == 2 else RGB.rotate(90, expand=True)
    stored.save(tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    assert np.array_equal(read_rgb(tmp_path / f"a.{suffix}"), COLOUR)


def test_centre_crop_preserves_aspect_ratio():
    assert np.array_equal(crop_centre_square(RGB, 48), COLOUR[:, 8:56])


@pytest.mark.parametrize("side", [13_300, 100_000])
def test_rejects_oversized_image_from_its_header(tmp_path, side):
    with pytest.raises(ParafoveaError, match="175 megapixels"):
        read_rgb(write_png(tmp_path / "a.png", side, side, 8))


def test_error_names_file_and_cause(tmp_path):
    path = tmp_path / "cut.jpg"
    RGB.save(path)
    path.write_bytes(path.read_bytes()[:900])
    Image.fromarray(GRAY.astype(np.float32)).save(tmp_path / "float.tif")
    (tmp_path / "text.png").write_text("not found")
    for name, cause in {
        "cut.jpg": "truncated",
        "float.tif": "8 or 16 bits",
        "text.png": "not an image",
    }.items():
        with pytest.raises(ParafoveaError, match=f"{name}: .*{cause}"):
            read_rgb(tmp_path / name)


@pytest.mark.parametrize(
    "path", sorted(CASES.parent.glob("*images/*-*")), ids=lambda path: path.name
)
def test_fixture_matches_its_reference_image(path):
    if path.name == "gray-int32.tif":
        with pytest.raises(ParafoveaError, match="no fixed white"):
            read_rgb(path)
    else:
        reference = Image.open(CASES / f"{path.name.split('-')[0]}.png").convert("RGBA")
        expected = Image.alpha_composite(
            Image.new("RGBA", reference.size, (128, 128, 128, 255)), reference
        )
        assert measure_error(path, expected.convert("RGB")).mean() < 1


@pytest.mark.parametrize("seed", range(60))
def test_decodes_random_tiff_layout(tmp_path, seed):
    generator = np.random.default_rng(seed)

    def choose_random(*choices):
        return choices[generator.integers(len(choices))]

    photometric = choose_random("minisblack", "miniswhite", "rgb", "separated", "palette")
    bits = (
        choose_random(8, 16)
        if photometric == "palette"
        else choose_random(1, 2, 4, 8, 8, 10, 12, 14, 16, 16)
    )
    max_value = 2**bits - 1
    alpha = choose_random(None, "unassalpha", "assocalpha", "unspecified")
    channels = {"rgb": 3, "separated": 4}.get(photometric, 1)
    stored = generator.integers(0, max_value + 1, (20, 37, channels))
    options = {"bigtiff": choose_random(False, True)}
    if photometric == "palette":
        options["colormap"] = generator.integers(0, 65536, (3, max_value + 1), np.uint16)
        alpha = None
        expected = options["colormap"].T[stored[..., 0]] / 65535
    elif photometric == "separated":
        expected = (1 - stored[..., :3] / max_value) * (1 - stored[..., 3:] / max_value)
    else:
        expected = 1 - stored / max_value if photometric == "miniswhite" else stored / max_value
    if alpha == "assocalpha" and (bits < 8 or photometric not in ("rgb", "minisblack")):
        alpha = "unassalpha"
    if alpha:
        opacity = generator.integers(0, max_value + 1, (20, 37, 1))
        stored = np.dstack(
            [stored * opacity // max_value if alpha == "assocalpha" else stored, opacity]
        )
        options["extrasamples"] = [alpha]
        if alpha != "unspecified":
            expected = expected * opacity / max_value + 128 / 255 * (1 - opacity / max_value)
    if stored.shape[2] == 1:
        stored = stored[..., 0]
    elif choose_random(False, True):
        stored = np.moveaxis(stored, 2, 0)
        options["planarconfig"] = "separate"
    else:
        options["planarconfig"] = "contig"
    if bits in (8, 16):
        options["byteorder"] = choose_random("<", ">")
        options["compression"] = choose_random(None, "lzw", "zlib", "packbits", "zstd")
        options |= choose_random({"tile": (16, 16)}, {"rowsperstrip": 7})
    orientation = int(generator.integers(1, 9))
    tifffile.imwrite(
        tmp_path / "a.tif",
        stored.astype(np.uint8 if bits <= 8 else np.uint16),
        photometric=photometric,
        bitspersample=bits,
        extratags=[(274, "H", 1, orientation)],
        **options,
    )
    expected = expected.swapaxes(0, 1) if orientation > 4 else expected
    row_step, column_step = [(1, 1), (1, -1), (-1, -1), (-1, 1)][(orientation - 1) % 4]
    assert measure_error(tmp_path / "a.tif", 255 * expected[::row_step, ::column_step]).max() < 3


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("P", "tiff_lzw"), ("RGB", "jpeg"), ("YCbCr", "jpeg")],
)
def test_tiff_matches_pillow_where_pillow_is_correct(tmp_path, mode, compression):
    RGB.convert(mode).save(tmp_path / "a.tif", compression=compression)
    assert (
        measure_error(tmp_path / "a.tif", Image.open(tmp_path / "a.tif").convert("RGB")).max() == 0
    )


def test_decodes_uncompressed_ycbcr(tmp_path):
    page = RGB.convert("YCbCr")
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page])
    assert measure_error(tmp_path / "a.tif", page.convert("RGB")).max() == 0


@pytest.mark.parametrize("bits", [12, 16])
def test_white_does_not_overflow_in_deep_jpeg_2000(tmp_path, bits):
    pixels = np.vstack([COLOUR, np.full((1, 64, 3), 255)])
    samples = np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(samples, bitspersample=bits))
    assert measure_error(tmp_path / "a.jp2", pixels).max() <= 1


def test_preview_is_not_decoded_as_main_image(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(COLOUR[::4, ::4], subfiletype=1)
        file.write(COLOUR)
    assert np.array_equal(read_rgb(tmp_path / "a.tif"), COLOUR)
    RGB.save(tmp_path / "a.NEF", format="TIFF")
    with pytest.raises(ParafoveaError, match="a.NEF: it is a camera raw file"):
        read_rgb(tmp_path / "a.NEF")


@pytest.mark.parametrize(
    ("bits", "channels"), [(1, 1), (2, 1), (4, 1), (8, 1), (16, 1), (8, 3), (16, 3)]
)
def test_trns_applies_at_every_bit_depth(tmp_path, bits, channels):
    max_value = 2**bits - 1
    values = np.array([[0, 1, max_value - 1, max_value]]).repeat(channels).reshape(1, 4, channels)
    key = b"tRNS" + struct.pack(">H", 1) * channels
    path = write_png(
        tmp_path / "a.png", 4, 1, bits, encode_png_rows(values, bits), channels - 1, [key]
    )
    assert (
        measure_error(path, np.where(values == 1, 128, np.rint(values * 255 / max_value))).max()
        == 0
    )


@pytest.mark.parametrize("variant", ["jpg", "png", "tif", "webp", "avif", "heic", "nclx", "cICP"])
def test_display_p3_becomes_srgb(tmp_path, variant):
    path = tmp_path / f"a.{variant}"
    options = {"quality": 100, "lossless": True}
    image = RGB.resize((8, 6)).resize((64, 48), Image.Resampling.BICUBIC)
    if variant == "cICP":
        write_png(
            path, 64, 48, 8, encode_png_rows(np.array(image), 8), chunks=[b"cICP\x0c\x0d\0\1"]
        )
    elif variant == "nclx":
        image.save(path, "HEIF", color_primaries=12, transfer_characteristics=13, **options)
    else:
        image.save(
            path, icc_profile=Image.open(CASES / "colour-p3.png").info["icc_profile"], **options
        )
    stored = np.array(Image.open(path))
    expected = encode_srgb(decode_srgb(stored) @ P3_TO_SRGB.T)
    assert np.abs(stored - np.array(image, int)).mean() < 1.5 < np.abs(stored - expected).mean()
    assert measure_error(path, expected).mean() < 0.6


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("colour_type", [0, 2, 6])
def test_narrow_range_is_expanded_except_in_alpha(tmp_path, bits, colour_type):
    levels = np.arange(256).reshape(16, 16, 1)
    samples = levels.repeat(3 if colour_type else 1, axis=2) << (bits - 8)
    if colour_type == 6:
        samples = np.dstack([samples, np.full((16, 16), 2**bits - 1)])
    rows = encode_png_rows(samples, bits)
    path = write_png(tmp_path / "a.png", 16, 16, bits, rows, colour_type, [b"cICP\1\x0d\0\0"])
    assert measure_error(path, ((levels - 16) * 255 / 219).clip(0, 255)).max() <= 1


def test_iccp_applies_where_cicp_is_unspecified(tmp_path):
    chunks = [b"cICP\2\2\0\1", b"iCCP" + b"p3\0\0" + zlib.compress(P3_PROFILE)]
    path = write_png(tmp_path / "a.png", 64, 48, 8, encode_png_rows(COLOUR, 8), chunks=chunks)
    assert measure_error(path, encode_srgb(decode_srgb(COLOUR) @ P3_TO_SRGB.T)).mean() < 0.6


@pytest.mark.parametrize("bits", [8, 12])
def test_jpeg_2000_profile_is_applied(tmp_path, bits):
    samples = COLOUR if bits == 8 else COLOUR.astype(np.uint16) << 4
    data = imagecodecs.jpeg2k_encode(samples, codecformat="jp2", bitspersample=bits)
    start = data.index(b"jp2h") - 4
    end = start + int.from_bytes(data[start : start + 4])
    colr_box = struct.pack(">I4s3B", 11 + len(P3_PROFILE), b"colr", 2, 0, 0) + P3_PROFILE
    boxes = data[start + 8 : data.index(b"colr") - 4] + colr_box
    header = struct.pack(">I4s", 8 + len(boxes), b"jp2h") + boxes
    path = tmp_path / "a.jp2"
    path.write_bytes(data[:start] + header + data[end:])
    assert measure_error(path, encode_srgb(decode_srgb(COLOUR) @ P3_TO_SRGB.T)).mean() < 0.6
    assert is_reinterpreted(path)
    path.write_bytes(data)
    assert not is_reinterpreted(path)


def test_hif_j2k_and_pbm_files_are_listed_and_read(tmp_path):
    RGB.save(tmp_path / "a.HIF", "HEIF", quality=-1, chroma=444)
    RGB.save(tmp_path / "b.j2k")
    Image.fromarray(GRAY > 128).save(tmp_path / "c.pbm")
    expected_images = [COLOUR, COLOUR, 255 * (GRAY > 128)]
    for name, expected in zip(iterate_image_paths(tmp_path), expected_images, strict=True):
        assert measure_error(tmp_path / name, expected).mean() < 1


def test_avif_code_points_select_display_p3(tmp_path):
    (tmp_path / "a.avif").write_bytes(
        imagecodecs.avif_encode(COLOUR, 100, primaries=12, transfer=13)
    )
    assert (
        measure_error(tmp_path / "a.avif", encode_srgb(decode_srgb(COLOUR) @ P3_TO_SRGB.T)).mean()
        < 0.6
    )


def test_linear_files_preserve_dark_levels(tmp_path):
    ramp = np.arange(256).reshape(16, 16)
    linear = np.rint(65535 * decode_srgb(ramp)).astype(np.uint16)
    profile = imagecodecs.cms_profile("gray", whitepoint=(0.3457, 0.3585), gamma=1.0)
    tifffile.imwrite(tmp_path / "a.tif", linear, iccprofile=profile)
    rows = encode_png_rows(np.dstack([linear] * 3), 16)
    write_png(tmp_path / "a.png", 16, 16, 16, rows, chunks=[b"gAMA" + struct.pack(">I", 100_000)])
    assert measure_error(tmp_path / "a.tif", ramp).max() <= 1
    assert measure_error(tmp_path / "a.png", ramp).max() <= 1


def test_exif_selects_adobe_rgb(tmp_path):
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    RGB.save(tmp_path / "a.jpg", exif=exif)
    to_srgb = np.array([[1.39836, -0.39836, 0], [0, 1, 0], [0, -0.04293, 1.04293]])
    linear = (np.array(Image.open(tmp_path / "a.jpg")) / 255) ** (563 / 256)
    assert measure_error(tmp_path / "a.jpg", encode_srgb(linear @ to_srgb.T)).mean() < 0.6


def test_srgb_metadata_leaves_pixels_unchanged(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for chunk in (
        b"iCCP" + b"sRGB\0\0" + zlib.compress(profile),
        b"gAMA" + struct.pack(">I", 45455),
        b"cICP\1\x0d\0\1",
    ):
        path = write_png(tmp_path / "a.png", 64, 48, 8, encode_png_rows(COLOUR, 8), chunks=[chunk])
        assert np.array_equal(read_rgb(path), COLOUR)


def test_rejects_unsupported_colour_spaces(tmp_path):
    RGB.save(tmp_path / "a.jpg", icc_profile=b"\0" * 16 + b"RGB " + b"\0" * 200)
    RGB.save(tmp_path / "a.heic", color_primaries=9, transfer_characteristics=16)
    tifffile.imwrite(tmp_path / "a.tif", COLOUR, photometric="minisblack", planarconfig="contig")
    for name, cause in {
        "a.jpg": "profile is damaged",
        "a.heic": "HDR",
        "a.tif": "3 channels",
    }.items():
        with pytest.raises(ParafoveaError, match=f"{name}: .*{cause}"):
            read_rgb(tmp_path / name)


def test_heic_orientation_is_applied_once(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    RGB.rotate(90, expand=True).save(
        tmp_path / "a.heic", exif=exif.tobytes(), quality=-1, chroma=444
    )
    assert measure_error(tmp_path / "a.heic", COLOUR).mean() < 1


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_corrupt_exif_entries_do_not_affect_pixels_or_orientation(tmp_path, suffix):
    exif = Image.Exif()
    path = tmp_path / f"a.{suffix}"
    exif.update({271: "a camera maker", 274: 6, 282: 72.0, 296: 2, 0x8769: {0x9003: "a date"}})
    valid_exif = exif.tobytes()
    generator = np.random.default_rng(0)
    stored = RGB.rotate(90, expand=True)
    stored.save(path, exif=valid_exif)
    expected = np.array(read_rgb(path))
    assert expected.shape == COLOUR.shape
    corruptible_offsets = [
        *range(16, 28),
        *range(40, len(valid_exif)),
    ]  # the second entry is the orientation
    for _ in range(60):
        damaged = np.frombuffer(valid_exif, np.uint8).copy()
        damaged[generator.choice(corruptible_offsets, 5)] = generator.choice(
            [0, 1, 2, 5, 7, 12, 255], 5
        )
        stored.save(path, exif=damaged.tobytes())
        assert np.array_equal(read_rgb(path), expected)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic", "avif", "gif", "bmp"])
def test_rejects_truncated_file(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    RGB.save(path)
    data = path.read_bytes()
    for length in (0, 6, 40, len(data) // 2):
        path.write_bytes(data[:length])
        with pytest.raises(ParafoveaError, match=f"a.{suffix}: "):
            read_rgb(path)
