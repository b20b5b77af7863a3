"""Time selection: python benchmarks/selection.py PHOTOS DIRECTORY [COUNT]

Unless DIRECTORY exists, it is filled with COUNT crops of the photographs, as 128 px JPEGs. Small
images are the worst case, since decoding them is cheapest relative to near-duplicate detection.
"""

import random
import resource
import sys
import time
from pathlib import Path

from PIL import Image

from parafovea.data import listing, selection
from parafovea.data.settings import LISTING_REVISION, Dataset
from parafovea.media.reading import read_rgb
from parafovea.planner.dataset_summary import build_listing


def write_crops(photos, directory, count):
    """Every tenth file is a smaller copy of the previous one."""
    names = list(listing.iterate_image_paths(photos))
    generator = random.Random(0)
    for index in range(count):
        if index % 10 < 9:
            photo = read_rgb(photos / names[index % len(names)])
            side = min(photo.size) * generator.uniform(0.5, 0.9)
            x, y = (generator.uniform(0, extent - side) for extent in photo.size)
            crop = photo.resize((128, 128), Image.Resampling.BICUBIC, (x, y, x + side, y + side))
        else:
            crop = crop.resize((96, 96))
        parent = directory / f"class{index // 10 % 20}"
        parent.mkdir(parents=True, exist_ok=True)
        crop.save(parent / f"{index}.jpg")


def main(photos, directory, count="100000"):
    directory = Path(directory)
    if not directory.exists():
        write_crops(Path(photos), directory, int(count))
    start = time.process_time()
    file_listing = build_listing(Dataset(), directory, LISTING_REVISION)
    images, errors = selection.inspect_images(directory, file_listing.entries, thread_count=1)
    read_end = time.process_time()
    selection.check_shared_stems(images)
    selection.split_by_rank(file_listing, images, dict.fromkeys(listing.SPLITS), 0, errors)
    print(
        f"{len(images):,} images: {read_end - start:.1f} CPU s to read and "
        f"{time.process_time() - read_end:.1f} to split, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
