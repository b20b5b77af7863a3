"""`train: none`: published classifiers, their class maps, and intervals for one fixed network."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from support.factories import LABELS, build_comparison, build_predictions, simulate_answers
from support.helpers import PLUGIN_CONFIG, list_pending_jobs, run_study

import parafovea
from parafovea.analysis.hypothesis import Term
from parafovea.data.manifest import Manifest
from parafovea.errors import ParafoveaError
from parafovea.models import backbones
from parafovea.models.class_map import ClassPooling, resolve_class_map
from parafovea.stages.images import open_store
from parafovea.study.settings import resolve_settings
from parafovea.training.feature_extractor import build_model_with_extractor, write_extractor_weights
from parafovea.training.outputs import FeatureExtractorWeights

TINY_RESNET = "test_resnet.r160_in1k"
UNTRAINED = {
    "model": f"timm/{TINY_RESNET}",
    "train": "none",
    "class_map": {"a": ["seashore", 977, 3], "b": "Goldfish"},
}
DIFFERENCE = (Term(1, "a", "b"), Term(-1, "b", "a"))


def resolve_backbone(**keys):
    return resolve_settings({"backbones": {"b": UNTRAINED | keys}}).backbones["b"]


@pytest.fixture(autouse=True)
def _cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("PARAFOVEA_CACHE", str(tmp_path / "cache"))


def test_names_resolve_to_torchvision_indices():
    categories = torchvision.models.ResNet18_Weights.DEFAULT.meta["categories"]
    class_map = {"a": ["Tabby_cat", "seashore", 978], "b": "n01443537", "unused": "zebra"}
    indices = resolve_class_map(resolve_backbone(class_map=class_map), ["b", "a"], 1000)
    names = [[categories[index] for index in row] for row in indices.values()]
    assert names == [["goldfish"], ["tabby", "seashore"]]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("crane", r"ambiguous.*134.*517"),
        ("seeshore", "Did you mean 'seashore'"),
        (1000, "not in 0 to 999"),
        (-1, "not in 0 to 999"),
        ("goldfish", "which a already has"),
    ],
)
def test_invalid_entries_are_refused(entry, message):
    config = resolve_backbone(class_map={"a": 1, "b": entry})
    with pytest.raises(ParafoveaError, match=rf"(?s)b: .*{message}.*c: has no entry"):
        resolve_class_map(config, ["a", "b", "c"], 1000)


@pytest.mark.parametrize(
    "keys", [{"model": "small"}, {"pretrained": False}, {"epochs": 3}, {"train": "head"}]
)
def test_inapplicable_settings_are_refused(keys):
    with pytest.raises(ParafoveaError, match=r"backbones\.b\.(train|epochs|class_map)"):
        resolve_backbone(**keys)


def test_model_without_a_classifier_is_refused():
    config = resolve_backbone(model="timm/vit_small_patch14_dinov2.lvd142m")
    with pytest.raises(ParafoveaError, match="not published as an ImageNet classifier"):
        resolve_class_map(config, ["a", "b"], backbones.count_outputs(config, 2))


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_pooling_matches_a_loop_over_probabilities(pooling):
    indices = {"a": [7], "b": [1, 2, 9], "c": [0, 4]}
    logits = 5 * torch.randn(20, 10)
    probabilities = logits.double().softmax(1).numpy()
    expected = [getattr(np, pooling)(probabilities[:, row], axis=1) for row in indices.values()]
    np.testing.assert_allclose(
        ClassPooling(indices, pooling)(logits).T, np.log(expected), atol=1e-5
    )


def test_torchvision_classifier_keeps_its_head(tmp_path):
    config = resolve_backbone(model="squeezenet1_1")
    published = torchvision.models.squeezenet1_1().eval()
    published_path = config.kind.get_weights_path(config.model)
    published_path.parent.mkdir(parents=True)
    torch.save(published.state_dict(), published_path)
    path = tmp_path / "body.safetensors"
    write_extractor_weights(config, backbones.count_outputs(config, 2), 64, 1, path)
    model = build_model_with_extractor(config, FeatureExtractorWeights.read(path), 1000, 64)
    images = torch.randn(2, 3, 64, 64)
    assert torch.equal(model.eval()(images), published(images))


def test_study_answers_as_the_published_model_does(study_directory):
    published = timm.create_model(TINY_RESNET).eval()
    path = resolve_backbone().kind.get_weights_path(UNTRAINED["model"])
    path.parent.mkdir(parents=True)
    save_file(published.state_dict(), path)
    config = PLUGIN_CONFIG | {"backbones": {"fixed": UNTRAINED}, "runs": 3, "precision": "float32"}
    config |= {"name": "fixed", "dataset": {"path": "scenes"}}
    assert "train" not in {key[0] for key in list_pending_jobs(config, study_directory)}
    study = run_study(config, study_directory, "statistics")
    results = parafovea.load(study.paths.root)
    figure = results.figure("fixed/generalization")
    assert len(figure.axes[0].containers) == len(study.settings.systems)
    assert not figure.legends[0].get_title().get_text()  # no "Trained on"
    assert "fixed" not in set(results.claims.backbone)
    network = results.network("fixed", "dim")
    statistics = [published.pretrained_cfg[key] for key in ("mean", "std")]
    assert list(map(tuple, network.normalisation)) == statistics
    rows = Manifest.read(study.paths.manifest_file).get_split_indices("test")
    pixels = torch.as_tensor(open_store(study, "dim").read(rows)).permute(0, 3, 1, 2)
    images = torchvision.transforms.Normalize(*statistics)(pixels / 255)
    probabilities = published(images).softmax(1)
    expected = torch.stack([probabilities[:, [978, 977, 3]].mean(1), probabilities[:, 1]], 1)
    torch.testing.assert_close(network(images), expected.log())
    trials = results.trials("generalization", "fixed", "dim").query("tested_on == 'dim'")
    assert list(trials.predicted.cat.codes) == expected.argmax(1).tolist()


def compare_fixed_networks(answers, **options):
    results = {name: build_predictions(values) for name, values in zip("ab", answers, strict=True)}
    return build_comparison(results, is_paired=False, **options)


@pytest.mark.parametrize(("measure", "expected"), [("auc", 10), ("retention", 100 * (2 / 3 - 0.6))])
def test_interval_of_fixed_networks_has_its_level(measure, expected):
    # A shared difficulty per image correlates the systems, as one network on two renderings does.
    accuracies = np.array([[0.85, 0.45], [0.75, 0.35]])
    generator = np.random.default_rng(0)
    miss_count = 0
    for _ in range(1000):
        is_shared = generator.random(len(LABELS)) < 0.7
        difficulty = generator.random((2, len(LABELS)))
        difficulty[1, is_shared] = difficulty[0, is_shared]
        answers = np.where(difficulty[:, None] < accuracies[..., None], LABELS, (LABELS + 1) % 4)
        comparison = compare_fixed_networks(answers[:, None])
        estimate = comparison.sum_terms(measure, DIFFERENCE).compute_estimate()
        miss_count += abs(estimate.value - expected) > estimate.compute_half_width()
    assert 30 <= miss_count <= 70


def test_untrained_network_at_chance_has_an_accuracy_but_no_retention():
    answers = [simulate_answers([0.9, 0.5], runs=1), simulate_answers([0.2, 0.2], runs=1)]
    comparison = compare_fixed_networks(answers, is_trained=False)
    assert comparison.sum_terms("auc", DIFFERENCE).compute_estimate().compute_p_value() < 0.001
    assert "b is at chance" in comparison.sum_terms("retention", DIFFERENCE).compute_estimate()
