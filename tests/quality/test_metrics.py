"""Each image-quality metric against an independent implementation, and the scorer's guarantees."""

import subprocess
import sys
from functools import cache, partial

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import load_file, save_file
from scipy import ndimage, signal, stats
from skimage import metrics as skimage_metrics
from torchmetrics.functional import image as torchmetrics_image
from torchmetrics.functional.clustering import mutual_info_score

from parafovea.errors import ParafoveaError
from parafovea.quality import metrics
from parafovea.quality.mad import compute_appearance_index, compute_detection_index
from parafovea.quality.metrics import CLASSICAL_METRICS, Scorer
from parafovea.quality.registry import METRICS
from parafovea.transforms.codec.files import get_vgg16_path

CPU = torch.device("cpu")
REAL_VGG16 = get_vgg16_path()


def as_batch(pixels):
    return torch.from_numpy(np.clip(pixels, 0, 255).round() / 255).float().permute(0, 3, 1, 2)


@cache
def pair(side, seed=0):
    """Three scenes of tinted discs on texture; their blurred, noisy and shifted versions."""
    random = np.random.RandomState(seed)  # its stream is frozen, as the pinned values need
    rows, columns = np.mgrid[:side, :side]
    scenes = np.full((3, side, side, 3), 120.0)
    for scene in scenes:
        for row, column, radius in random.rand(25, 3) * side * (1, 1, 0.25):
            inside = np.hypot(rows - row, columns - column) < radius
            scene[inside] = random.uniform(20, 235) + random.normal(0, 20, 3)
        scene += ndimage.gaussian_filter(random.normal(0, 25, (side, side, 1)), 1)
    distorted = [
        ndimage.gaussian_filter(scenes[0], (3, 3, 0)),
        scenes[1] + random.normal(0, 12, scenes[1].shape),
        np.roll(scenes[2], 3, axis=1) * 0.9,
    ]
    return as_batch(scenes), as_batch(np.stack(distorted))


def grey(images):
    return images.double().permute(0, 2, 3, 1).numpy() @ (0.299, 0.587, 0.114) * 255


def for_each(function, reference, distorted):
    return [function(x, y) for x, y in zip(grey(reference), grey(distorted), strict=True)]


def assert_close(ours, theirs, absolute=0.0, relative=0.0):
    np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), relative, absolute)


@pytest.fixture(scope="module")
def random_vgg16(tmp_path_factory):
    """Equivalence holds for any weights, so these tests need no download."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layers = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
        for layer in layers:
            if isinstance(layer, torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(layer.weight)
    network = torch.nn.ModuleDict({"features": layers})
    path = tmp_path_factory.mktemp("weights") / "vgg16.safetensors"
    save_file(network.state_dict(), path)
    return network, path


def scorer_with(weights, device=CPU):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "fetch_vgg16", lambda: weights)
        return Scorer(device)


@pytest.fixture(scope="module")
def scorer(random_vgg16):
    return scorer_with(random_vgg16[1])


# Against independent implementations


def test_ssim_and_mse_match_scikit_image():
    def ssim(x, y):
        options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}
        return skimage_metrics.structural_similarity(x, y, **options)

    images = pair(64)
    assert_close(CLASSICAL_METRICS["ssim"](*images), for_each(ssim, *images), 1e-5)
    assert_close(
        CLASSICAL_METRICS["mse"](*images),
        for_each(skimage_metrics.mean_squared_error, *images),
        1e-8,
    )


@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_mutual_information_matches_torchmetrics_on_exact_grey_levels():
    def levels(image):
        red, green, blue = (image * 255).round().long().flatten(1)
        return (299 * red + 587 * green + 114 * blue + 500) // 1000

    images = pair(128)
    nats = [mutual_info_score(levels(x), levels(y)) for x, y in zip(*images, strict=True)]
    assert_close(CLASSICAL_METRICS["mi"](*images), np.array(nats) / np.log(2), 1e-5)


def test_an_image_with_every_level_once_has_eight_bits():
    ramp = (torch.arange(256) / 255).expand(1, 3, 256, 256)
    assert_close(CLASSICAL_METRICS["mi"](ramp, 1 - ramp), [8], 1e-9)
    assert_close(CLASSICAL_METRICS["mi"](ramp, ramp.mT), [0], 1e-9)


@pytest.mark.parametrize(("side", "scales"), [(64, 3), (80, 3), (128, 4), (160, 4), (176, 5)])
def test_ms_ssim_matches_a_plain_version(side, scales):
    def plain(x, y):
        def mean(values):
            return ndimage.gaussian_filter(values, 1.5, radius=5)[5:-5, 5:-5]

        def halve(values):
            return values.reshape(len(values) // 2, 2, -1, 2).mean((1, 3))

        factors = []
        for scale in range(scales):
            x, y = (halve(x), halve(y)) if scale else (x, y)
            a, b = mean(x), mean(y)
            term = (2 * (mean(x * y) - a * b) + 7.65**2) / (
                mean(x * x + y * y) - a * a - b * b + 7.65**2
            )
            if scale == scales - 1:
                term *= (2 * a * b + 2.55**2) / (a * a + b * b + 2.55**2)
            factors.append(term.mean())
        weights = np.array([0.0448, 0.2856, 0.3001, 0.2363, 0.1333])[:scales]
        return np.prod(np.array(factors) ** (weights / weights.sum()))

    assert_close(CLASSICAL_METRICS["ms_ssim"](*pair(side)), for_each(plain, *pair(side)), 2e-5)


def test_gmsd_matches_a_plain_version():
    def gradient(image):
        small = image.reshape(len(image) // 2, 2, -1, 2).mean((1, 3))
        return np.hypot(*(ndimage.prewitt(small, axis, mode="constant") / 3 for axis in (0, 1)))

    def plain(x, y):
        a, b = gradient(x), gradient(y)
        return np.std((2 * a * b + 170) / (a * a + b * b + 170))

    assert_close(CLASSICAL_METRICS["gmsd"](*pair(128)), for_each(plain, *pair(128)), 1e-5)


def test_nlpd_matches_a_plain_version():
    # For each scale: the constant, then the weights above, left, right and below.
    normalisers = [
        (0.0248, 0.1011, 0.1493, 0.1460, 0.1015),
        (0.0185, 0.0757, 0.1986, 0.1846, 0.0837),
        (0.0179, 0.0477, 0.2138, 0.2243, 0.0467),
        (0.0191, 0, 0.2503, 0.2616, 0),
        (0.0220, 0, 0.2598, 0.2552, 0),
        (0.2782, 0, 0.2215, 0.0717, 0),
    ]
    binomial = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256

    def bands(image):
        for scale, (constant, above, left, right, below) in enumerate(normalisers):
            low = ndimage.correlate(image, binomial, mode="mirror")[::2, ::2]
            spread = np.kron(np.pad(low, 1, mode="reflect"), [[4, 0], [0, 0]])
            band = image - ndimage.correlate(spread, binomial)[2:-2, 2:-2] * (scale < 5)
            weights = np.pad([[0, above, 0], [left, 0, right], [0, below, 0]], 1)
            weights[2, 4] = 0.0072 if scale == 0 else 0
            yield band / (constant + ndimage.correlate(abs(band), weights, mode="constant"))
            image = low

    def plain(x, y):
        scales = zip(bands(x / 255), bands(y / 255), strict=True)
        return np.mean([np.sqrt(np.mean((a - b) ** 2)) for a, b in scales])

    assert_close(CLASSICAL_METRICS["nlpd"](*pair(128)), for_each(plain, *pair(128)), 1e-5)


def per_pixel(statistic, image, block=16):
    """A statistic of the block that starts in each pixel's 4 × 4 cell; NaN where 16 do not fit."""
    count = (len(image) - 16) // 4 + 1
    blocks = np.lib.stride_tricks.sliding_window_view(image, (block, block))[::4, ::4]
    values = statistic(blocks[:count, :count].reshape(count, count, -1), axis=-1)
    return np.pad(
        np.kron(values, np.ones((4, 4))), (0, len(image) - 4 * count), constant_values=np.nan
    )


def deviation(values, axis):
    return values.std(axis, ddof=1)


def interior_rms(values):
    return np.sqrt(np.mean(values[16:-17, 16:-17] ** 2))


def plain_detection(x, y):
    side = len(x)
    axis = np.linspace(-side / 2 + 0.5, side / 2 - 0.5, side) * 64 / side
    plane = axis + 1j * axis[:, None]
    f = abs(plane) / (0.15 * np.cos(4 * np.angle(plane)) + 0.85)
    csf = np.where(f < 7.8909, 0.9809, 2.6 * (0.0192 + 0.114 * f) * np.exp(-((0.114 * f) ** 1.1)))
    a, b = (
        np.fft.ifft2(np.fft.fft2(0.02874 * image ** (2.2 / 3)) * np.fft.ifftshift(csf)).real
        for image in (x, y)
    )
    mean, quarter = per_pixel(np.mean, a), per_pixel(deviation, a, 8)
    least = np.full_like(a, np.nan)
    for row, column in np.ndindex(side - 16, side - 16):
        down, across = (
            [k for k in (n // 4 * 4, n // 4 * 4 + 5) if k < side - 15] for n in (row, column)
        )
        least[row, column] = min(quarter[i, j] for i in down for j in across)
    masking, error = np.log(least / mean), np.log(per_pixel(deviation, b - a) / mean)
    visibility = np.maximum(error - np.maximum(masking, -5), 0) * (mean >= 0.5)
    local_error = signal.convolve2d((x - y) ** 2, np.full((16, 16), 1 / 256))[8:-7, 8:-7]
    return 200 * interior_rms(visibility * local_error)


def plain_appearance(x, y):
    axis = np.fft.fftfreq(len(x))
    plane = axis - 1j * axis[:, None]
    plane[0, 0] = 1e-30
    change = 0
    for scale, orientation in np.ndindex(5, 4):
        radial = np.log(abs(plane) * 3 ** (scale + 1)) / np.log(0.55)
        angular = np.angle(plane / np.exp(1j * np.pi * orientation / 4)) / (np.pi / 6)
        gain = np.exp(-(radial**2 + angular**2) / 2)
        a, b = (abs(np.fft.ifft2(np.fft.fft2(image) * gain)) for image in (x, y))
        for statistic, weight in ((deviation, 1), (stats.skew, 2), (stats.kurtosis, 1)):
            difference = abs(per_pixel(statistic, a) - per_pixel(statistic, b))
            change += (0.5, 0.75, 1, 5, 6)[scale] / 13.25 * weight * difference
    return interior_rms(change)


@pytest.mark.parametrize("side", [64, 65, 66, 67])
def test_mad_matches_a_plain_version(side):
    images = pair(side)
    x, y = (torch.from_numpy(grey(batch))[:, None] for batch in images)
    high, low = (np.array(for_each(f, *images)) for f in (plain_detection, plain_appearance))
    assert_close(compute_detection_index(x, y), high, relative=1e-9)
    assert_close(compute_appearance_index(x, y), low, relative=1e-9)
    alpha = 1 / (1 + 0.467108 * high**0.129640)
    assert_close(CLASSICAL_METRICS["mad"](*images), high**alpha * low ** (1 - alpha), relative=1e-4)


# IQA-pytorch 0.1 on pair(side). Its VSI skips the resizing to 256 px.
PINNED = [
    ("cw_ssim", 128, 2e-4, [0.98738, 0.99971, 0.98509]),
    ("cw_ssim", 256, 2e-4, [0.98400, 0.99903, 0.98212]),
    ("vif", 128, 5e-5, [0.12914, 0.59418, 0.10385]),
    ("vif", 256, 5e-5, [0.13534, 0.56263, 0.11435]),
    ("fsim", 128, 5e-5, [0.73648, 0.91857, 0.70526]),
    ("fsim", 256, 5e-5, [0.70896, 0.90786, 0.72017]),
    ("vsi", 128, 1e-2, [0.94140, 0.96564, 0.92714]),
    ("vsi", 256, 1e-3, [0.94207, 0.96272, 0.93768]),
]


@pytest.mark.parametrize(("name", "side", "tolerance", "expected"), PINNED)
def test_matches_iqa_pytorch(name, side, tolerance, expected):
    assert_close(CLASSICAL_METRICS[name](*pair(side)), expected, tolerance)


def test_mad_appearance_matches_the_bands_and_moments_of_iqa_pytorch():
    """Its bands and moments, pooled as MAD's authors do: by scale, and without the border.

    Its filters miss the frequency next to zero, which was put back.
    """
    x, y = (torch.from_numpy(grey(batch))[:, None] for batch in pair(128))
    assert_close(compute_appearance_index(x, y), [4.27502, 1.21652, 3.42505], 2e-5)


@pytest.mark.parametrize("weights", ["random", "real"])
def test_lpips_and_dists_match_torchmetrics(weights, random_vgg16, monkeypatch):
    network, path = random_vgg16
    if weights == "real":
        if not REAL_VGG16.exists():
            pytest.skip("VGG16 is not in the cache")
        path = REAL_VGG16
    network.load_state_dict(load_file(path))
    # The newest torch reads torchmetrics' own files only so.
    monkeypatch.setattr(torch, "load", partial(torch.load, weights_only=False))
    monkeypatch.setattr(torchmetrics_image.dists, "vgg16", lambda weights: network)
    monkeypatch.setattr(
        torchmetrics_image.lpips, "_get_tv_model_features", lambda *_: network.features
    )
    reference, distorted = pair(65)
    with torch.no_grad():
        lpips = torchmetrics_image.learned_perceptual_image_patch_similarity(
            distorted, reference, "vgg", reduction="none", normalize=True
        )
        dists = torchmetrics_image.deep_image_structure_and_texture_similarity(distorted, reference)
    scores = scorer_with(path)(reference, distorted)
    assert_close(scores["lpips"], lpips.flatten(), 1e-5)
    assert_close(scores["dists"], dists, 1e-5)


# The scorer


def test_names_do_not_import_torch():
    code = "import sys, parafovea.quality.registry; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_identical_images_score_perfectly(scorer):
    reference = pair(64)[0]
    scores = scorer(reference, reference)
    assert list(scores) == list(METRICS)
    for name, values in scores.items():
        assert values.shape == (3,) and values.dtype == torch.float32
        if name != "mi":
            assert_close(values, [float(METRICS[name].higher_is_similar)] * 3, 1e-5)


def test_more_noise_moves_every_metric_in_its_stated_direction(scorer):
    reference = pair(64)[0]
    noise = torch.randn(reference.shape, generator=torch.Generator().manual_seed(0))
    mild, strong = scorer.score(
        reference, [(reference + s * noise).clamp(0, 1) for s in (0.03, 0.15)]
    )
    for name, metric in METRICS.items():
        change = mild[name] - strong[name]
        assert (change > 0 if metric.higher_is_similar else change < 0).all(), name


def awkward_pair(side):
    """Scenes, then grey, striped and flat images."""
    reference, distorted = pair(side)
    stripes = (torch.arange(side) // 5 % 2).float().expand(1, 3, side, side)
    white = torch.ones(1, 3, side, side)
    greyed = [batch[:1, :1].expand(1, 3, side, side) for batch in (reference, distorted)]
    return (
        torch.cat([reference, greyed[0], stripes, white, reference[:1], 0 * white]),
        torch.cat([distorted, greyed[1], 0.5 * stripes, distorted[:1], 0.4 * white, 0 * white]),
    )


def test_a_score_does_not_depend_on_the_batch_or_its_layout(scorer, monkeypatch):
    reference, distorted = awkward_pair(64)
    strided = [x.contiguous(memory_format=torch.channels_last) for x in (reference, distorted)]
    together = scorer(*strided)
    monkeypatch.setattr(metrics, "CPU_CHUNK_PIXELS", 1)
    _, alone = scorer.score(reference.flip(0), [reference, distorted.flip(0)])
    for name in METRICS:
        assert_close(together[name], alone[name].flip(0), 1e-5, 1e-5)


@pytest.mark.parametrize("side", [64, 81])
def test_only_flat_images_give_nan_and_only_where_undefined(scorer, side):
    reference, distorted = awkward_pair(side)
    kept = reference.clone(), distorted.clone()
    scores = scorer(reference, distorted)
    undefined = {"fsim": [5, 6, 7], "vsi": [5, 6, 7], "vif": [5, 7]}
    for name, values in scores.items():
        assert (~values.isfinite()).nonzero().flatten().tolist() == undefined.get(name, []), name
    assert torch.equal(reference, kept[0]) and torch.equal(distorted, kept[1])


@pytest.mark.parametrize("side", [72, 100, 161, 385])
def test_any_size_is_scored(side):
    reference, distorted = (batch[:1] for batch in pair(side))
    for name, metric in CLASSICAL_METRICS.items():
        assert metric(reference, distorted).isfinite().all(), name


def test_autocast_changes_nothing(scorer):
    images = [batch[:1] for batch in pair(64)]
    with torch.autocast("cpu", torch.bfloat16):
        cast = scorer(*images)
    torch.testing.assert_close(cast, scorer(*images))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda images: images * 255, r"values in \[0, 1\]"),
        (lambda images: images * torch.nan, r"values in \[0, 1\]"),
        (lambda images: images[:1], "shape"),
        (lambda images: images[..., :63, :63], "at least 64 px"),
        (lambda images: images.permute(0, 2, 3, 1), r"\(N, 3, H, W\)"),
    ],
)
def test_bad_images_are_refused(scorer, spoil, message):
    reference, distorted = pair(64)
    with pytest.raises(ParafoveaError, match=message):
        scorer(reference, spoil(distorted))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("side", [64, 176])
def test_a_gpu_gives_the_same_scores(scorer, random_vgg16, side):
    reference, distorted = awkward_pair(side)
    expected = scorer(reference, distorted)
    scores = scorer_with(random_vgg16[1], torch.device("cuda"))(reference.cuda(), distorted.cuda())
    torch.testing.assert_close(scores, expected, atol=2e-4, rtol=1e-4, equal_nan=True)
