"""The fast float32 layers, compared with torch's reference implementations."""

import copy
import platform
import random
import subprocess
import sys

import baseline
import pytest
import torch
import torch.nn.functional as F
from support.helpers import generate_scenes

from parafovea.compute import winograd
from parafovea.compute.fast_layers import SubsampledConvolutions, substitute_fast_layers
from parafovea.compute.runtime import Runtime
from parafovea.compute.winograd_tiles import ConvolutionGeometry
from parafovea.experiments.networks import Classifier
from parafovea.transforms.codec.codecs import load_codec

CPU = Runtime.from_options("cpu", "float32")
GEOMETRIES = [
    *(ConvolutionGeometry(3, padding) for padding in (0, 1, 2)),
    *(ConvolutionGeometry(kernel, kernel // 2) for kernel in (2, 4, 5, 7)),
    *(ConvolutionGeometry(3, padding, zoom=2) for padding in (0, 1)),
]


def compute_relative_error(actual, expected):
    return float((actual - expected).detach().abs().max() / expected.detach().abs().max())


def convolve_directly(maps, weight, bias, geometry):
    enlarged = F.interpolate(maps, scale_factor=geometry.zoom)
    return F.conv2d(enlarged, weight, bias, padding=geometry.padding)


@pytest.fixture
def recorded_tile_sizes(monkeypatch):
    """Simulate an AVX2 CPU, and record the tile size of each Winograd convolution."""
    tile_sizes = []
    convolve = winograd.convolve_tiled

    def record_tile_size(*arguments):
        tile_sizes.append(arguments[-1])
        return convolve(*arguments)

    monkeypatch.setattr(winograd, "_get_vector_width", lambda: 1)
    monkeypatch.setattr(winograd, "convolve_tiled", record_tile_size)
    return tile_sizes


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
def test_winograd_matches_float64_for_any_shape_and_chunk_size(geometry, monkeypatch):
    rng = random.Random(str(geometry))
    kernel = geometry.kernel
    for tile in geometry.list_tile_sizes():
        for tiles_per_chunk in (3, 40):
            monkeypatch.setattr(winograd, "TILES_PER_CHUNK", tiles_per_chunk)
            shape = rng.randint(1, 5), 3, rng.randint(kernel, 23), rng.randint(kernel, 17)
            tensors = torch.randn(shape), torch.randn(5, 3, kernel, kernel), torch.randn(5)
            tensors = [tensor.requires_grad_() for tensor in tensors]
            actual = winograd.convolve_tiled(*tensors, geometry, tile)
            expected = convolve_directly(*(tensor.double() for tensor in tensors), geometry)
            assert (
                actual.shape == expected.shape and compute_relative_error(actual, expected) < 3e-5
            )
            grad_output = torch.randn_like(actual)
            gradients = (
                torch.autograd.grad(output, tensors, grad_output) for output in (actual, expected)
            )
            assert max(map(compute_relative_error, *gradients, strict=True)) < 3e-5


@pytest.mark.parametrize(
    "geometry", [ConvolutionGeometry(3, 1), ConvolutionGeometry(3, 0, zoom=2)], ids=str
)
def test_second_derivatives(geometry):
    tensors = [torch.randn(shape, requires_grad=True) for shape in ((2, 3, 9, 8), (4, 3, 3, 3))]

    def compute_second_derivatives(result):
        first = torch.autograd.grad(result.square().sum(), tensors, create_graph=True)
        return torch.autograd.grad(sum(gradient.square().sum() for gradient in first), tensors)

    actual = compute_second_derivatives(winograd.convolve_tiled(*tensors, None, geometry, 4))
    assert (
        max(
            map(
                compute_relative_error,
                actual,
                compute_second_derivatives(convolve_directly(*tensors, None, geometry)),
                strict=True,
            )
        )
        < 1e-4
    )


def test_only_large_float32_layers_take_the_fast_path(recorded_tile_sizes):
    maps = torch.randn(1, 64, 64, 64)
    weight = torch.randn(64, 64, 3, 3)
    winograd.conv2d(maps.bfloat16(), weight.bfloat16(), None)
    winograd.conv2d(maps[..., :8, :8], weight, None)
    winograd.conv2d(maps, weight[..., :1, :1], None)
    with torch.autocast("cpu"):
        assert winograd.conv2d(maps, weight, None).dtype == torch.bfloat16
    assert winograd.conv2d(maps[:0], weight, None).shape == (0, 64, 62, 62)
    assert not recorded_tile_sizes
    winograd.conv2d(maps, weight, None)
    assert recorded_tile_sizes


@pytest.mark.parametrize("name", ["builtin", "authors"])
@torch.no_grad()
def test_codec_matches_direct_convolution(
    name, authors_codec_directory, recorded_tile_sizes, monkeypatch
):
    codec = load_codec(authors_codec_directory if name == "authors" else name).move_to_runtime(CPU)

    def encode_and_decode():
        features = codec.encode(generate_scenes(1, 128), (128, 128))
        return features, codec.decode(features, (128, 128))

    fast = encode_and_decode()
    assert len(recorded_tile_sizes) > 10
    monkeypatch.setattr(winograd, "_get_vector_width", lambda: None)
    assert max(map(compute_relative_error, fast, encode_and_decode(), strict=True)) < 1e-4


@pytest.mark.parametrize("name", ["alexnet", "resnet18"])
def test_network_matches_reference_logits_and_gradients(name, recorded_tile_sizes):
    model = baseline.build_network(name, 20, "cpu")
    images = generate_scenes(4, 160) - 0.5
    fast = CPU.move_module(substitute_fast_layers(copy.deepcopy(model)))
    assert fast.state_dict().keys() == model.state_dict().keys()
    logits = []
    for network in (fast, model):
        torch.manual_seed(0)
        logits.append(network(images))
        F.cross_entropy(logits[-1], torch.arange(4)).backward()
    assert len(recorded_tile_sizes) >= 4 and compute_relative_error(*logits) < 1e-4
    # A ReLU input near zero may change sign, so gradients agree less closely than values do.
    for parameter, reference_parameter in zip(fast.parameters(), model.parameters(), strict=True):
        assert (
            parameter.grad - reference_parameter.grad
        ).norm() < 0.03 * reference_parameter.grad.norm()
    with torch.no_grad():
        expected = model.eval()(images)
        assert (
            compute_relative_error(Classifier(model, CPU, 20, range(20)).model(images), expected)
            < 1e-4
        )


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="mallopt is specific to glibc")
def test_only_large_float32_training_releases_large_blocks():
    code = """
import torch
from parafovea.compute.runtime import Runtime, retain_freed_memory
from parafovea.stages.hardware import configure_allocator

def count_resident_pages():
    return int(open("/proc/self/statm").read().split()[1])

def retains_block(megabytes):
    block = torch.ones(megabytes << 18)
    pages_before = count_resident_pages()
    del block
    return pages_before - count_resident_pages() < 1000

retain_freed_memory()
configure_allocator(500, Runtime.from_options("cpu", "float32"))
configure_allocator(8000, Runtime.from_options("cpu", "bfloat16"))
assert retains_block(40)
configure_allocator(8000, Runtime.from_options("cpu", "float32"))
assert not retains_block(100) and retains_block(10)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@torch.no_grad()
def test_predictions_match_reference(recorded_tile_sizes):
    layers = [torch.nn.Conv2d(64, 64, 3, padding=1), torch.nn.ReLU(), torch.nn.Flatten()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(4096, 20))
    maps = torch.randn(3000, 64, 8, 8)
    expected = model(maps).argmax(1)
    actual = Classifier(model, CPU, 20, range(20))(maps)
    assert recorded_tile_sizes and len(expected.unique()) == 20 and (actual != expected).sum() <= 3


def test_compilation_bypasses_winograd(recorded_tile_sizes):
    model = substitute_fast_layers(baseline.build_network("alexnet", 20, "cpu"))
    torch.compile(model, fullgraph=True, backend="eager")(torch.randn(4, 3, 160, 160))
    assert not recorded_tile_sizes


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("channel_count", "groups"), [(3, 1), (4, 1), (8, 1), (13, 1), (16, 4)])
@pytest.mark.parametrize(("stride", "padding"), [(2, 0), ((1, 2), "valid"), ([4], 0), (2, 1)])
def test_strided_pointwise_gradients_match_float64(dtype, channel_count, groups, stride, padding):
    torch.manual_seed(0)
    maps = torch.randn(8, channel_count, 64, 64).contiguous(memory_format=torch.channels_last)
    weight = torch.randn(16, channel_count // groups, 1, 1)

    def compute_gradients(dtype):
        inputs = [tensor.to(dtype, copy=True).requires_grad_() for tensor in (maps, weight)]
        output = F.conv2d(*inputs, stride=stride, padding=padding, groups=groups)
        return torch.autograd.grad(output.square().sum(), inputs)

    with SubsampledConvolutions():
        actual = compute_gradients(dtype)
    tolerance = 1e-4 if dtype == torch.float32 else 0.03
    assert (
        max(map(compute_relative_error, actual, compute_gradients(torch.float64), strict=True))
        < tolerance
    )


def test_subsampling_works_in_compiled_models():
    layer = torch.nn.Conv2d(3, 8, 1, stride=2)
    images = torch.randn(2, 3, 9, 9)
    with SubsampledConvolutions():
        actual = torch.compile(layer, fullgraph=True, backend="eager")(images)
    torch.testing.assert_close(actual, layer(images))
