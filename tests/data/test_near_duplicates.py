"""Near-duplicate detection finds copies of an image, and not merely similar images."""

import io
from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from scipy.sparse.csgraph import connected_components
from support.helpers import generate_scene_pixels

from parafovea.data.near_duplicates import (
    are_near_duplicates,
    compute_thumbnail,
    find_duplicate_sets,
)

SCENES = [Image.fromarray(pixels) for pixels in generate_scene_pixels(40, 128)]


def reencode_image(image, size=None, quality=75, image_format="JPEG"):
    file = io.BytesIO()
    image.resize(size or image.size).save(file, image_format, quality=quality)
    return Image.open(file).convert("RGB")


def find_sets(images):
    return find_duplicate_sets([compute_thumbnail(image) for image in images])


@pytest.mark.parametrize(
    ("size", "quality", "image_format"),
    [
        (None, 40, "JPEG"),
        ((64, 64), 75, "JPEG"),
        ((1500, 1000), 90, "JPEG"),
        ((99, 99), 70, "WEBP"),
    ],
)
def test_detects_resized_and_reencoded_copies(size, quality, image_format):
    copies = [reencode_image(scene, size, quality, image_format) for scene in SCENES[:12]]
    assert find_sets(SCENES + copies) == [[index, index + 40] for index in range(12)]


def test_edited_images_are_distinct():
    for scene in SCENES[:10]:
        marked = scene.copy()
        ImageDraw.Draw(marked).rectangle((60, 20, 67, 27), fill="black")
        recoloured = Image.merge("RGB", scene.split()[::-1])
        others = [ImageOps.flip(scene), ImageOps.invert(scene), scene.point(lambda v: v * 0.7)]
        assert find_sets([scene, marked, recoloured, *others]) == []


def test_gradients_and_fine_textures_are_distinct():
    generator = np.random.default_rng(0)
    y, x = np.indices((256, 256))
    skies = [
        100 + y * generator.uniform(0.2, 0.3) + generator.normal(0, 2, y.shape) for _ in range(40)
    ]
    noises = [generator.uniform(0, 255, y.shape) for _ in range(20)]
    gratings = [
        128 + 60 * np.sin(x * np.cos(angle) + y * np.sin(angle)) for angle in np.arange(0, 3, 0.2)
    ]
    images = [Image.fromarray(a.astype(np.uint8)).convert("RGB") for a in skies + noises + gratings]
    assert find_sets(images) == []


def test_search_matches_exhaustive_comparison():
    generator = np.random.default_rng(0)
    images = list(SCENES)
    for index in (0, 0, 1, 2, 2, 2, 3):
        side = int(generator.integers(64, 128))
        for quality in range(80, 92):  # more copies than NEIGHBOUR_COUNT
            images.append(reencode_image(SCENES[index], (side, side), quality))
    thumbnails = [compute_thumbnail(image) for image in images]
    rows = np.array([np.frombuffer(thumbnail, np.uint8) for thumbnail in thumbnails])
    first, second = np.array(list(combinations(range(len(rows)), 2))).T
    adjacency = np.zeros((len(rows), len(rows)), bool)
    adjacency[first, second] = are_near_duplicates(rows[first], rows[second])
    labels = connected_components(adjacency, directed=False)[1]
    expected = [np.flatnonzero(labels == label).tolist() for label in range(4)]
    assert find_duplicate_sets(thumbnails) == expected
    assert list(map(len, expected)) == [25, 13, 37, 13]


def test_fewer_than_two_images_have_no_duplicates():
    assert find_duplicate_sets([]) == find_sets(SCENES[:1]) == []
