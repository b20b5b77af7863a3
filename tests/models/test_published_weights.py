"""Download and verification of published weights. A loopback server mocks Hugging Face."""

import hashlib
import io
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub.constants
import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file, save

from parafovea.errors import ParafoveaError
from parafovea.models import timm_models, torchvision_models
from parafovea.training.feature_extractor import write_extractor_weights
from parafovea.training.settings import read_backbone

NAME = "test_resnet.r160_in1k"


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PARAFOVEA_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def hub(monkeypatch):
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(self.path, b"")
            self.send_response(200 if content else 404)
            if not content:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("Content-Length", str(len(content)))
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(files.get(self.path, b""))

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/{filename}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        assert huggingface_hub.hf_hub_url("lab/model", "w.bin").startswith(address)
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield SimpleNamespace(address=address, files=files)
        server.shutdown()


def serialize_state(state, filename):
    if filename.endswith(".safetensors"):
        return save(state)
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def build_backbone_config(model, **keys):
    return read_backbone(model, {"pretrained": True, **keys}, 2021)


def write_cached_weights(backbone_config, state):
    path = backbone_config.kind.get_weights_path(backbone_config.model)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(serialize_state(state, path.name))


def build_extractor_state(backbone_config, directory, image_size=64):
    write_extractor_weights(backbone_config, 3, image_size, 0, directory / "body.safetensors")
    return load_file(directory / "body.safetensors")


@pytest.mark.parametrize(
    ("repository", "filename", "url_path"),
    [
        (f"timm/{NAME}", None, f"/timm/{NAME}/model.safetensors"),
        ("lab/net", None, "/lab/net/model.safetensors"),
        ("lab/net", None, "/lab/net/pytorch_model.bin"),
        ("lab/net", "open_clip_pytorch_model.bin", "/lab/net/open_clip_model.safetensors"),
        ("lab/net", "weights.pth", "/lab/net/weights.pth"),
        (None, None, "/releases/net.pth"),
    ],
)
def test_download_follows_pretrained_cfg(
    hub, tmp_path, monkeypatch, repository, filename, url_path
):
    state = timm.create_model(NAME).state_dict()
    hub.files[url_path] = serialize_state(state, url_path)
    config = replace(
        timm.get_pretrained_cfg(NAME),
        hf_hub_id=repository,
        hf_hub_filename=filename,
        url=f"{hub.address}/releases/net.pth",
    )
    monkeypatch.setattr(timm, "get_pretrained_cfg", lambda name: config)
    backbone_config = build_backbone_config(f"timm/{NAME}")
    path = backbone_config.kind.get_weights_path(backbone_config.model)
    timm_models.fetch_weights(backbone_config, path)
    assert path.read_bytes() == hub.files[url_path]
    expected = {key: value for key, value in state.items() if not key.startswith("fc.")}
    torch.testing.assert_close(
        build_extractor_state(backbone_config, tmp_path), expected, rtol=0, atol=0
    )

    if repository:  # other weights of the same architecture differ only in their checksum
        write_cached_weights(backbone_config, timm.create_model(NAME).state_dict())
        with pytest.raises(ParafoveaError, match="expected SHA-256"):
            build_extractor_state(backbone_config, tmp_path)


def test_every_timm_name_has_a_supported_source():
    for name in timm.list_pretrained():
        config = timm.get_pretrained_cfg(name)
        if config.hf_hub_id:
            assert "@" not in config.hf_hub_id and config.custom_load != "hf", name
        else:
            assert config.url.startswith("https://") and not config.custom_load, name


def test_url_download_is_verified_by_filename_hash(hub, tmp_path, monkeypatch):
    digest = hashlib.sha256(b"weights").hexdigest()[:8]
    published = SimpleNamespace(url=f"{hub.address}/net-{digest}.pth")
    monkeypatch.setattr(
        torchvision_models, "_get_default_weights", lambda backbone_config: published
    )
    hub.files[f"/net-{digest}.pth"] = b"damaged"
    with pytest.raises(ParafoveaError, match="checksum mismatch"):
        torchvision_models.fetch_weights(None, tmp_path / "net.pth")
    hub.files[f"/net-{digest}.pth"] = b"weights"
    torchvision_models.fetch_weights(None, tmp_path / "net.pth")
    assert (tmp_path / "net.pth").read_bytes() == b"weights"


@pytest.mark.parametrize(
    ("model", "build_other_model"),
    [
        (f"timm/{NAME}", lambda: timm.create_model("test_vit")),
        (f"timm/{NAME}", lambda: timm.create_model(NAME, layers=(2, 1, 1, 1))),
        ("timm/test_vit.r160_in1k", lambda: timm.create_model("test_vit", depth=2)),
        (
            "timm/dla46_c.in1k",
            lambda: timm.create_model("test_vit"),
        ),  # timm never loads it strictly
        ("resnet18", torchvision.models.resnet34),
    ],
)
def test_rejects_weights_of_another_model(tmp_path, model, build_other_model):
    backbone_config = build_backbone_config(model)
    write_cached_weights(backbone_config, build_other_model().state_dict())
    with pytest.raises(ParafoveaError, match="weights of another model"):
        build_extractor_state(backbone_config, tmp_path)


def test_params_can_change_pretrained_architecture(tmp_path):
    backbone_config = build_backbone_config(
        "timm/test_vit.r160_in1k", params={"global_pool": "avg"}
    )
    state = timm.create_model("test_vit").state_dict()
    write_cached_weights(backbone_config, state)
    extractor_state = build_extractor_state(backbone_config, tmp_path)
    assert "fc_norm.weight" in extractor_state and torch.equal(
        extractor_state["cls_token"], state["cls_token"]
    )


def test_incompatible_weights_error_names_published_size(tmp_path):
    backbone_config = build_backbone_config("timm/test_vit.r160_in1k", params={"mlp_ratio": 1})
    write_cached_weights(backbone_config, timm.create_model("test_vit").state_dict())
    with pytest.raises(ParafoveaError, match="published for image_size=160, without params"):
        build_extractor_state(backbone_config, tmp_path)


def test_accepts_file_without_final_norm(tmp_path):
    backbone_config = build_backbone_config("timm/convnextv2_atto.fcmae")
    state = timm.create_model("convnextv2_atto.fcmae").state_dict()
    write_cached_weights(
        backbone_config, {k: v for k, v in state.items() if not k.startswith("head.")}
    )
    assert torch.equal(
        build_extractor_state(backbone_config, tmp_path)["stem.0.weight"], state["stem.0.weight"]
    )


@pytest.mark.parametrize(
    ("name", "options"), [("mnasnet0_5", {}), ("googlenet", {"init_weights": False})]
)
def test_torchvision_extractor_weights_load(tmp_path, name, options):
    backbone_config = build_backbone_config(name)
    state = torchvision.models.get_model(name, **options).state_dict()
    write_cached_weights(backbone_config, state)
    extractor_state = build_extractor_state(backbone_config, tmp_path)
    assert all(torch.equal(value, state[key]) for key, value in extractor_state.items())
