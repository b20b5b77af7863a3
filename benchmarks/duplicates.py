"""Error rates of near-duplicate detection: python benchmarks/duplicates.py DIRECTORY [STRIDE]

Every STRIDE-th image is re-encoded, and its copy is searched for among all images. The duplicate
sets that DIRECTORY already contains are printed for manual review.
"""

import io
import sys
from pathlib import Path

from PIL import Image

from parafovea.data.listing import iterate_image_paths
from parafovea.data.near_duplicates import compute_thumbnail, find_duplicate_sets
from parafovea.media.reading import read_rgb


def reencode_image(image, scale, quality, resampling=Image.Resampling.BICUBIC):
    """`scale` is a factor, or a (width, height) in pixels."""
    size = [round(side * scale) for side in image.size] if isinstance(scale, float) else scale
    file = io.BytesIO()
    image.resize(size, resampling).save(file, "JPEG", quality=quality)
    return Image.open(file)


VARIANTS = {
    "JPEG quality 75": (1.0, 75),
    "JPEG quality 30": (1.0, 30),
    "enlarged 1.7 times, quality 75": (1.7, 75),
    "half size, quality 75": (0.5, 75),
    "half size, quality 40": (0.5, 40),
    "64 × 64, quality 75": ((64, 64), 75),
    "0.7 times by nearest neighbour, quality 75": (0.7, 75, Image.Resampling.NEAREST),
}


def main(directory, stride="1"):
    names = list(iterate_image_paths(Path(directory)))
    thumbnails = []
    copies_by_variant = {variant: {} for variant in VARIANTS}
    for index, name in enumerate(names):
        image = read_rgb(Path(directory, name))
        thumbnails.append(compute_thumbnail(image))
        if index % int(stride) == 0:
            for variant, arguments in VARIANTS.items():
                copy = reencode_image(image, *arguments)
                copies_by_variant[variant][index] = compute_thumbnail(copy)
    existing_sets = find_duplicate_sets(thumbnails)
    print(f"{len(names)} images, with {len(existing_sets)} sets of twins:")
    for members in existing_sets:
        print("  ", *(names[index] for index in members))
    representatives = {index: members[0] for members in existing_sets for index in members}
    for variant, copies in copies_by_variant.items():
        origins = [representatives.get(index, index) for index in (*range(len(names)), *copies)]
        sets = find_duplicate_sets([*thumbnails, *copies.values()])
        detected_count = sum(index >= len(names) for members in sets for index in members)
        false_count = sum(len({origins[index] for index in members}) > 1 for members in sets)
        print(
            f"{variant}: {len(copies) - detected_count} of {len(copies)} missed, "
            f"{false_count} sets wrongly joined"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
