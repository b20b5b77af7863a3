"""Find resized and re-encoded copies of an image, in approximately linear time."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import fft, sparse, spatial

from parafovea.media.colour import convert_rgb_to_srgb

GRAY_SIDE = 32
COLOUR_SIDE = 4
THUMBNAIL_BYTES = GRAY_SIDE**2 + 3 * COLOUR_SIDE**2
BATCH_SIZE = 256

# Near duplicates meet all of these thresholds. Differences are in 8-bit levels.
MIN_DETAIL = 0.5  # RMS Laplacian; a smoother thumbnail does not identify its image
MIN_CORRELATION = 0.9  # of the Laplacians
MIN_LOW_DETAIL_CORRELATION = 0.75
LOW_DETAIL_THRESHOLD = 2.0  # below this, JPEG noise is a large part of the detail
MAX_MEAN_DIFFERENCE = 6.0
# Per pixel, so that an added object makes a distinct image. The tolerance grows with the mean
# difference, and at edges, which resizing shifts slightly.
MAX_LOCAL_DIFFERENCE = 5.0
MEAN_DIFFERENCE_WEIGHT = 4.0
EDGE_WEIGHT = 0.25
MAX_CHROMA_DIFFERENCE = 6.0
CHROMA_WEIGHT = 0.35  # a copy that lost its colour profile is less saturated

# Candidates are each image's nearest neighbours in its lowest spatial frequencies.
FREQUENCY_COUNT = 6
NEIGHBOUR_COUNT = 6
SEARCH_RADIUS = 0.3
SEARCH_EPSILON = 6.0  # `eps` of KDTree.query, which makes the search approximate

type Thumbnails = NDArray[np.uint8]  # (count, THUMBNAIL_BYTES)
type Floats = NDArray[np.float32]


def compute_thumbnail(image: Image.Image, profile: bytes | None = None) -> bytes:
    """Return a gray thumbnail of `GRAY_SIDE` pixels, then an RGB one of `COLOUR_SIDE`."""
    small = image.resize((GRAY_SIDE, GRAY_SIDE), Image.Resampling.BILINEAR, reducing_gap=8)
    small = convert_rgb_to_srgb(small, profile)
    return small.convert("L").tobytes() + small.reduce(GRAY_SIDE // COLOUR_SIDE).tobytes()


def _extract_gray(thumbnails: Thumbnails) -> Floats:
    return thumbnails[:, : GRAY_SIDE**2].reshape(-1, GRAY_SIDE, GRAY_SIDE).astype(np.float32)


def _extract_chroma(thumbnails: Thumbnails) -> Floats:
    colour = thumbnails[:, GRAY_SIDE**2 :].reshape(len(thumbnails), -1, 3).astype(np.float32)
    return colour - colour.mean(2, keepdims=True)


def _compute_local_range(gray: Floats) -> Floats:
    """Return the maximum minus the minimum of each 3 × 3 neighbourhood."""
    high = low = np.pad(gray, ((0, 0), (1, 1), (1, 1)), mode="edge")
    for _ in range(2):
        high = np.maximum(np.maximum(high[:, :-2], high[:, 1:-1]), high[:, 2:]).swapaxes(1, 2)
        low = np.minimum(np.minimum(low[:, :-2], low[:, 1:-1]), low[:, 2:]).swapaxes(1, 2)
    return high - low


def _compute_laplacian(gray: Floats) -> Floats:
    """Return the flattened detail, which is zero for a smooth gradient such as a clear sky."""
    neighbour_sum = gray[:, 2:, 1:-1] + gray[:, :-2, 1:-1] + gray[:, 1:-1, 2:] + gray[:, 1:-1, :-2]
    return np.asarray(gray[:, 1:-1, 1:-1] - neighbour_sum / 4, np.float32).reshape(len(gray), -1)


def _is_detail_correlated(a: Floats, b: Floats) -> NDArray[np.bool_]:
    a = _compute_laplacian(a)
    b = _compute_laplacian(b)
    power = np.sqrt(np.square(a).mean(1) * np.square(b).mean(1))
    threshold = np.where(
        power < LOW_DETAIL_THRESHOLD**2, MIN_LOW_DETAIL_CORRELATION, MIN_CORRELATION
    )
    return np.asarray((power >= MIN_DETAIL**2) & ((a * b).mean(1) >= threshold * power))


def _is_luminance_close(a: Floats, b: Floats) -> NDArray[np.bool_]:
    difference = np.abs(a - b)
    mean = difference.mean((1, 2))
    local = (
        difference - EDGE_WEIGHT * np.minimum(_compute_local_range(a), _compute_local_range(b))
    ).max((1, 2))
    tolerance = MAX_LOCAL_DIFFERENCE + MEAN_DIFFERENCE_WEIGHT * mean
    return np.asarray((mean <= MAX_MEAN_DIFFERENCE) & (local <= tolerance))


def _is_chroma_close(a: Floats, b: Floats) -> NDArray[np.bool_]:
    magnitude = np.maximum(np.abs(a), np.abs(b)).max(2, keepdims=True)
    return np.asarray(
        (np.abs(a - b) - CHROMA_WEIGHT * magnitude).max((1, 2)) <= MAX_CHROMA_DIFFERENCE
    )


def are_near_duplicates(first: Thumbnails, second: Thumbnails) -> NDArray[np.bool_]:
    """Compare each row of `first` with the same row of `second`."""
    a = _extract_gray(first)
    b = _extract_gray(second)
    is_match = _is_detail_correlated(a, b) & _is_chroma_close(
        _extract_chroma(first), _extract_chroma(second)
    )
    is_match[is_match] = _is_luminance_close(a[is_match], b[is_match])
    return is_match


def _compute_descriptors(gray: Floats) -> Floats:
    """Return unit vectors of DCT coefficients, whitened by frequency to spread them apart."""
    basis = fft.dct(np.eye(GRAY_SIDE, dtype=np.float32), norm="ortho", axis=0)[:FREQUENCY_COUNT]
    weights = np.hypot(*np.indices((FREQUENCY_COUNT, FREQUENCY_COUNT), np.float32))
    vectors = (basis @ gray @ basis.T * weights).reshape(len(gray), -1)[:, 1:]
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-3))


def _stack_thumbnails(thumbnails: Sequence[bytes], indices: NDArray[np.intp]) -> Thumbnails:
    joined = b"".join([thumbnails[index] for index in indices])
    return np.frombuffer(joined, np.uint8).reshape(-1, THUMBNAIL_BYTES)


def _split_into_batches(values: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    return [values[start : start + BATCH_SIZE] for start in range(0, len(values), BATCH_SIZE)]


def _find_candidate_pairs(descriptors: Floats) -> NDArray[np.intp]:
    """Return unique pairs of indices, with shape (pair count, 2)."""
    tree = spatial.KDTree(descriptors)
    query_indices = tree.indices  # the tree's order improves cache locality
    distances, neighbours = tree.query(
        descriptors[query_indices],
        NEIGHBOUR_COUNT + 1,
        SEARCH_EPSILON,
        distance_upper_bound=SEARCH_RADIUS,
    )
    rows, columns = np.nonzero(np.isfinite(distances) & (neighbours != query_indices[:, None]))
    return np.unique(
        np.sort(np.column_stack([query_indices[rows], neighbours[rows, columns]])), axis=0
    )


def find_duplicate_sets(thumbnails: Sequence[bytes]) -> list[list[int]]:
    """Return the indices in each connected component of two or more near duplicates."""
    count = len(thumbnails)
    descriptors = np.zeros((count, FREQUENCY_COUNT**2 - 1), np.float32)
    detail = np.zeros(count)
    for batch in _split_into_batches(np.arange(count)):
        gray = _extract_gray(_stack_thumbnails(thumbnails, batch))
        descriptors[batch] = _compute_descriptors(gray)
        detail[batch] = _compute_laplacian(gray).std(1)
    # Blank images have degenerate descriptors, and many of them would slow the search.
    search_indices = np.flatnonzero(detail >= MIN_DETAIL / 2)
    set_ids = np.arange(count)
    while len(search_indices) > 1:
        matched_pairs = [np.zeros((0, 2), np.intp)]
        for pairs in _split_into_batches(
            search_indices[_find_candidate_pairs(descriptors[search_indices])]
        ):
            left, right = (_stack_thumbnails(thumbnails, column) for column in pairs.T)
            matched_pairs.append(pairs[are_near_duplicates(left, right)])
        endpoints = set_ids[np.concatenate(matched_pairs)].T
        graph = sparse.coo_array((np.ones(endpoints.shape[1]), tuple(endpoints)), (count, count))
        set_ids = sparse.csgraph.connected_components(graph, directed=False)[1][set_ids]
        _, first_indices, sizes = np.unique(
            set_ids[search_indices], return_index=True, return_counts=True
        )
        # A large set fills its members' neighbour lists, so repeat with one member of each set.
        search_indices = search_indices[first_indices if sizes.max() > NEIGHBOUR_COUNT else []]
    members = defaultdict(list)
    for index in np.flatnonzero(np.bincount(set_ids)[set_ids] > 1).tolist():
        members[set_ids[index]].append(index)
    return list(members.values())
