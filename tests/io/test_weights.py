"""External checkpoints load if exactly one key prefix matches the model."""

from argparse import Namespace
from collections import Counter, OrderedDict

import pytest
import torch
import torchvision
from torch import nn
from torchvision.models.vision_transformer import MLPBlock

from parafovea.errors import ParafoveaError
from parafovea.io.weights import load_checkpoint_into, read_weights, write_weights


def build_container(**parts):
    return nn.Sequential(OrderedDict(parts))


def build_network(outputs=3, wrap=lambda features: features):
    features = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5))
    return build_container(features=wrap(features), classifier=nn.Linear(5, outputs)).eval()


def wrap_as_compiled(model):
    return build_container(_orig_mod=model)


def save_and_load(tmp_path, state, model):
    torch.save({"epoch": 3, "args": Namespace(lr=0.1), "state_dict": state}, tmp_path / "a.ckpt")
    load_checkpoint_into(model, tmp_path / "a.ckpt")
    return model


@pytest.mark.parametrize("inner", [lambda features: features, nn.DataParallel, wrap_as_compiled])
@pytest.mark.parametrize(
    "outer",
    [
        lambda model: model,
        nn.DataParallel,
        wrap_as_compiled,
        lambda model: build_container(model=model, loss=nn.CrossEntropyLoss(torch.ones(3))),
        lambda model: build_container(
            net=wrap_as_compiled(nn.DataParallel(model)), other=build_network(outputs=7)
        ),
    ],
)
def test_loads_keys_with_wrapper_prefixes(tmp_path, inner, outer):
    trained = build_network(wrap=inner)
    model = save_and_load(tmp_path, outer(trained).state_dict(), build_network())
    assert all(
        torch.equal(a, b.cpu())
        for a, b in zip(model.parameters(), trained.parameters(), strict=True)
    )


def test_loads_submodule_named_module_or_model(tmp_path):
    for name in ("module", "model"):
        trained = build_container(**{name: nn.Linear(2, 2)})
        for saved in (trained, build_container(model=trained), nn.DataParallel(trained)):
            model = save_and_load(
                tmp_path, saved.state_dict(), build_container(**{name: nn.Linear(2, 2)})
            )
            assert torch.equal(model[0].weight, trained[0].weight.cpu())


def save_in_legacy_format(saved, path):
    torch.save(saved, path, _use_new_zipfile_serialization=False)
    return path


def test_reads_legacy_format(tmp_path):
    shared = torch.randn(6, 5)
    state = build_network().state_dict() | {"a": shared[2:, 1::2].T, "b": nn.Parameter(shared)}
    state["empty"] = torch.empty(0, 3)
    for name in ("float64", "float16", "bfloat16", "int32", "int16", "int8", "uint8", "bool"):
        state[name] = (50 * torch.rand(7)).to(getattr(torch, name))
    others = {"args": Namespace(device=torch.device("cpu")), "steps": Counter([3]), "c": [shared]}
    actual = read_weights(
        save_in_legacy_format({"state_dict": state, **others}, tmp_path / "a.pth")
    )
    torch.testing.assert_close(actual, dict(state), rtol=0, atol=0)


def test_rejects_truncated_or_executable_legacy_file(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    path = tmp_path / "a.pth"
    content = save_in_legacy_format({"a": torch.ones(2)}, path).read_bytes()
    unsafe_contents = [
        save_in_legacy_format(value, path).read_bytes() for value in (Touch(), build_network())
    ]
    for data in [*unsafe_contents, *(content[:length] for length in range(len(content)))]:
        path.write_bytes(data)
        with pytest.raises(ParafoveaError, match="damaged, or holds more than tensors"):
            read_weights(path)
    assert not (tmp_path / "ran").exists()


def test_batch_counter_is_optional(tmp_path):
    trained = build_network()
    state = {f"model.{k}": v for k, v in trained.state_dict().items() if "num_batches" not in k}
    assert torch.equal(save_and_load(tmp_path, state, build_network())[1].weight, trained[1].weight)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (
            build_container(model=build_network(), ema=build_network()),
            "several networks .* 'ema.' and 'model.'",
        ),
        (
            build_container(**dict(build_network().named_children()), ema=build_network()),
            "several networks",
        ),
        (build_container(model=build_network(outputs=7)), "size mismatch for classifier.weight"),
        (
            build_container(model=build_network().append(nn.Linear(3, 3))),
            'Unexpected key.*"2.weight"',
        ),
        (build_container(model=build_network()[:1]), 'Missing key.*"classifier.weight"'),
        (nn.Linear(1, 1), "does not fit"),
    ],
)
def test_rejects_ambiguous_or_mismatched_checkpoint(tmp_path, saved, message):
    with pytest.raises(ParafoveaError, match=message):
        save_and_load(tmp_path, saved.state_dict(), build_network())


def test_mnasnet_loads_without_layer_versions(tmp_path):
    expected = torchvision.models.mnasnet0_5(num_classes=2).state_dict()
    write_weights(tmp_path / "a.safetensors", expected)
    model = torchvision.models.mnasnet0_5(num_classes=2)
    load_checkpoint_into(model, tmp_path / "a.safetensors")
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


def test_layers_still_convert_legacy_names(tmp_path):
    state = MLPBlock(2, 3, 0).state_dict()
    legacy_state = {
        key.replace("0.", "linear_1.").replace("3.", "linear_2."): value
        for key, value in state.items()
    }
    model = save_and_load(tmp_path, legacy_state, MLPBlock(2, 3, 0))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


def test_state_dict_key_selects_ema_weights(tmp_path, caplog):
    trained = build_network()
    averaged = torch.optim.swa_utils.AveragedModel(build_network())
    path = tmp_path / "a.pth"
    model = build_network()
    torch.save({"model": trained.state_dict(), "model_ema": averaged.state_dict()}, path)
    load_checkpoint_into(model, path)
    assert torch.equal(model[1].weight, trained[1].weight)
    assert "['model', 'model_ema']. Using 'model'" in caplog.text
    load_checkpoint_into(model, path, "model_ema")
    assert torch.equal(model[1].weight, averaged.module[1].weight)
    with pytest.raises(ParafoveaError, match="(?s)no state_dict_key 'ema'.*model_ema"):
        load_checkpoint_into(model, path, "ema")

    combined = build_container(model=build_network(), ema=build_network())
    torch.save({"state_dict": combined.state_dict()}, path)
    for key in ("model", "ema"):
        load_checkpoint_into(model, path, key)
        assert torch.equal(model[1].weight, combined.get_submodule(key)[1].weight)
