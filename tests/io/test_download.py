import hashlib
import json
import random
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub.constants
import huggingface_hub.file_download
import numpy as np
import pytest
from safetensors.numpy import load_file, save

from parafovea.errors import ParafoveaError
from parafovea.io import download as download_module
from parafovea.io import hub
from parafovea.io.cache import get_hub_path
from parafovea.transforms.codec import downloads

DATA = random.Random(0).randbytes(1_000_000)
PARTIAL_SIZE = 300_001
PAGE = b"\n<!DOCTYPE html><html>Down for maintenance</html>"


def build_response(data=DATA, status=200, ranges=True, drop_after=None, sized=True, headers=None):
    def send_response(request):
        range_header = request.headers["Range"] if ranges else None
        start = int(range_header.removeprefix("bytes=").rstrip("-")) if range_header else 0
        fields = {"Content-Length": len(data) - start} if sized else {}
        if range_header:
            fields["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        request.send_response(206 if range_header and status == 200 else status)
        for name, value in (fields | (headers or {})).items():
            request.send_header(name, str(value))
        request.end_headers()
        request.wfile.write(data[start:][:drop_after])

    return send_response


@pytest.fixture
def mock_server(tmp_path, monkeypatch):
    """A loopback server that sends `responses` in order, and then repeats the last one."""
    mock_server = SimpleNamespace(
        responses=[build_response()],
        requested_ranges=[],
        retry_delays=[],
        closing=threading.Event(),
    )
    mock_server.paths = set()
    mock_server.head_responses = []
    mock_server.target = tmp_path / "images.tar"
    mock_server.partial_path = tmp_path / "images.tar.part"

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            tags = {
                "X-Repo-Commit": mock_server.newest_revision,
                "ETag": hashlib.sha256(DATA).hexdigest(),
            }
            default = build_response(
                status=200 if mock_server.newest_revision else 404, drop_after=0, headers=tags
            )
            (mock_server.head_responses.pop(0) if mock_server.head_responses else default)(self)

        def do_GET(self):
            mock_server.paths.add(self.path)
            mock_server.requested_ranges.append(self.headers["Range"])
            mock_server.responses[
                min(len(mock_server.requested_ranges), len(mock_server.responses)) - 1
            ](self)

        def log_message(self, *args):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download_module, "sleep", mock_server.retry_delays.append)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *args: None  # the client disconnects on a bad response
        mock_server.address = f"http://127.0.0.1:{server.server_port}"
        mock_server.size_and_checksum = len(DATA), f"md5:{hashlib.md5(DATA).hexdigest()}"
        mock_server.download = lambda: download_module.download_file(
            f"{mock_server.address}/a.tar",
            mock_server.target,
            *mock_server.size_and_checksum,
            "TERMS",
            "ADVICE",
        )
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield mock_server
        mock_server.closing.set()
        server.shutdown()


def assert_downloads(mock_server):
    mock_server.download()
    assert mock_server.target.read_bytes() == DATA
    assert not mock_server.partial_path.exists()


def assert_fails(mock_server, message):
    with pytest.raises(ParafoveaError, match=f"(?s){message}.*ADVICE"):
        mock_server.download()
    assert not mock_server.target.exists()


def test_prints_size_and_notice_before_request(mock_server, capsys):
    stderr_texts = []

    def record_stderr(request):
        stderr_texts.append(capsys.readouterr().err)
        build_response()(request)

    mock_server.responses = [record_stderr]
    assert_downloads(mock_server)
    assert "1.0 MB" in stderr_texts[0] and "TERMS" in stderr_texts[0]
    assert "100%" in capsys.readouterr().err


def test_resumes_after_more_drops_than_there_are_retries(mock_server):
    mock_server.responses = [build_response(drop_after=100_000)]
    assert_downloads(mock_server)
    assert len(mock_server.requested_ranges) >= 10 and all(mock_server.requested_ranges[1:])


def test_resumes_in_a_later_call(mock_server):
    mock_server.responses = [build_response(drop_after=PARTIAL_SIZE), build_response(status=503)]
    assert_fails(mock_server, "5 attempts.*503.*resumes")
    assert mock_server.retry_delays == list(download_module.RETRY_SECONDS)
    partial_size = mock_server.partial_path.stat().st_size
    mock_server.responses = [build_response()]
    assert_downloads(mock_server)
    assert partial_size > 0 and mock_server.requested_ranges[-1] == f"bytes={partial_size}-"


@pytest.mark.parametrize("sized", [True, False])
def test_server_that_ignores_ranges(mock_server, sized):
    mock_server.partial_path.write_bytes(DATA[:PARTIAL_SIZE])
    mock_server.responses = [
        build_response(ranges=False, drop_after=500_000),
        build_response(ranges=False, sized=sized),
    ]
    assert_downloads(mock_server)


def test_retries_after_timeout(mock_server, monkeypatch):
    monkeypatch.setattr(download_module, "TIMEOUT_SECONDS", 0.3)

    def stall(request):
        mock_server.closing.wait(5)
        build_response(status=404)(request)

    mock_server.responses = [stall, lambda request: None, build_response()]
    assert_downloads(mock_server)
    assert mock_server.retry_delays[:2] == [1, 4]


@pytest.mark.parametrize(
    ("bad_response", "message"),
    [
        (build_response(PAGE, ranges=False, headers={"Content-Type": "text/html"}), "web page"),
        (build_response(PAGE, ranges=False, sized=False), "web page"),
        (build_response(DATA + b"x"), "1,000,001 bytes"),
        (build_response(DATA[:-1], ranges=False), "999,999 bytes"),
        (build_response(bytes(2_000_000), ranges=False, sized=False), "expected 1,000,000"),
        (build_response(bytes(500_000), ranges=False, sized=False), "expected 1,000,000"),
        (build_response(headers={"Content-Range": "bytes 400000-999999/1000000"}), "resumed at"),
        (build_response(status=206, ranges=False), "without a valid Content-Range"),
        (build_response(status=404), "404"),
        (build_response(ranges=False, drop_after=100_000), "5 attempts"),
    ],
)
def test_bad_response_preserves_partial_file(mock_server, bad_response, message):
    mock_server.partial_path.write_bytes(DATA[:PARTIAL_SIZE])
    mock_server.responses = [bad_response]
    assert_fails(mock_server, message)
    assert mock_server.partial_path.read_bytes() == DATA[:PARTIAL_SIZE]


def test_checksum_mismatch_discards_partial_file(mock_server):
    mock_server.responses = [build_response(DATA[::-1]), build_response()]
    assert_fails(mock_server, "checksum")
    assert_downloads(mock_server)


@pytest.mark.parametrize(
    ("partial_content", "expected_ranges"), [(DATA, []), (DATA + b"x", [None])], ids=["=", ">"]
)
def test_complete_or_oversized_partial_file(mock_server, partial_content, expected_ranges):
    mock_server.partial_path.write_bytes(partial_content)
    assert_downloads(mock_server)
    assert mock_server.requested_ranges == expected_ranges


def test_existing_target_is_verified_and_never_overwritten(mock_server):
    mock_server.target.write_bytes(DATA)
    mock_server.download()
    mock_server.target.write_bytes(DATA[::-1])
    with pytest.raises(ParafoveaError, match="has another size or checksum"):
        mock_server.download()
    assert mock_server.target.read_bytes() == DATA[::-1]
    assert mock_server.requested_ranges == []


def test_free_space_check_counts_only_remaining_bytes(mock_server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=800_000))
    assert_fails(mock_server, "needs 1.0 MB.*0.8 MB is free")
    assert mock_server.requested_ranges == []
    mock_server.partial_path.write_bytes(DATA[:PARTIAL_SIZE])
    assert_downloads(mock_server)


@pytest.mark.parametrize("sized", [True, False])
def test_unknown_size_restarts_download(mock_server, sized):
    mock_server.size_and_checksum = None, None
    mock_server.partial_path.write_bytes(b"of another version")
    mock_server.responses = [
        build_response(sized=sized, drop_after=PARTIAL_SIZE if sized else None)
    ]
    assert_downloads(mock_server)
    assert (
        mock_server.requested_ranges[0] is None and (len(mock_server.requested_ranges) > 1) == sized
    )


@pytest.fixture
def hugging_face(mock_server, tmp_path, monkeypatch):
    """The same server as a Hugging Face mirror, with `newest_revision` as its head commit."""
    mock_server.newest_revision = "a" * 40
    mock_server.cache = tmp_path / "cache"
    template = mock_server.address + "/{repo_id}/resolve/{revision}/{filename}"
    for owner in (huggingface_hub.constants, huggingface_hub.file_download):  # varies by release
        monkeypatch.setattr(owner, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    assert huggingface_hub.hf_hub_url("lab/model", "w.bin").startswith(mock_server.address)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setenv("PARAFOVEA_CACHE", str(mock_server.cache))
    return mock_server


def list_cached_files(mock_server):
    return sorted(path.name for path in mock_server.cache.rglob("[!.]*") if path.is_file())


def test_resumed_hub_download_keeps_its_revision(hugging_face):
    mock_server = hugging_face
    mock_server.responses = [build_response(drop_after=PARTIAL_SIZE), build_response(status=503)]
    with pytest.raises(ParafoveaError, match="(?s)resumes.*copy w.bin from another machine"):
        hub.fetch_from_hub("lab/model", "w.bin")
    mock_server.newest_revision = "b" * 40
    mock_server.responses = [build_response()]
    path = hub.fetch_from_hub("lab/model", "w.bin")
    assert path == get_hub_path("lab/model", "w.bin") and path.read_bytes() == DATA
    assert mock_server.paths == {f"/lab/model/resolve/{'a' * 40}/w.bin"}
    assert (
        json.loads(hub.get_pin_path(path).read_text())["sha256"] == hashlib.sha256(DATA).hexdigest()
    )
    assert list_cached_files(mock_server) == ["w.bin", "w.bin.pin.json"]
    mock_server.responses = [build_response(status=404)]
    assert hub.fetch_from_hub("lab/model", "w.bin") == path


@pytest.mark.parametrize("status", [429, 503])
def test_hub_retry_honours_rate_limit_headers(hugging_face, monkeypatch, status):
    mock_server = hugging_face
    monkeypatch.setattr(time, "sleep", mock_server.retry_delays.append)
    mock_server.head_responses = [build_response(b"", status, headers={"Retry-After": 30})]
    mock_server.responses = [
        build_response(b"", status, headers={"Retry-After": 120}),
        build_response(b"", status, headers={"RateLimit": '"resolvers";r=0;t=200'}),
        build_response(b"", status, headers={"Retry-After": "soon"}),
        build_response(),
    ]
    assert hub.fetch_from_hub("lab/model", "w.bin").read_bytes() == DATA
    assert mock_server.retry_delays == [
        pytest.approx(30, abs=1),
        120,
        200,
        download_module.RETRY_SECONDS[2],
    ]


def test_rejects_excessive_retry_after(mock_server):
    mock_server.responses = [build_response(b"", 429, headers={"Retry-After": 7200})]
    assert_fails(mock_server, "retry in 7200 s")
    assert mock_server.retry_delays == []


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("attribute", ["head_responses", "responses"])
def test_gated_model_error_names_token(hugging_face, attribute, status):
    setattr(
        hugging_face,
        attribute,
        [build_response(b"", status, headers={"X-Error-Code": "GatedRepo"})],
    )
    with pytest.raises(ParafoveaError, match="HF_TOKEN"):
        hub.fetch_from_hub("lab/model", "w.bin")


def test_missing_file_and_offline_mode_errors(hugging_face, monkeypatch):
    hugging_face.newest_revision = None
    with pytest.raises(ParafoveaError, match="(?s)w.bin of lab/model.*404.*ADVICE"):
        hub.fetch_from_hub("lab/model", "w.bin", advice="ADVICE")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ParafoveaError, match="(?s)HF_HUB_OFFLINE.*copy vgg16-features"):
        downloads.fetch_vgg16()
    assert hugging_face.requested_ranges == []


def test_vgg16_is_pinned_and_cached_without_head(request, monkeypatch):
    convolutions = load_file(downloads.fetch_vgg16())
    content_with_head = save(convolutions | {"head.fc.weight": np.ones(9, np.float32)})
    mock_server = request.getfixturevalue("hugging_face")
    pin = hub.RevisionPin(
        "c" * 40, len(content_with_head), hashlib.sha256(content_with_head).hexdigest()
    )
    monkeypatch.setattr(downloads, "VGG16_PIN", pin)
    mock_server.responses = [
        build_response(content_with_head[:-1] + b"x"),
        build_response(content_with_head),
    ]
    with pytest.raises(ParafoveaError, match="checksum"):
        downloads.fetch_vgg16()
    assert load_file(downloads.fetch_vgg16()).keys() == convolutions.keys()
    assert mock_server.paths == {f"/timm/vgg16.tv_in1k/resolve/{'c' * 40}/model.safetensors"}
    assert list_cached_files(mock_server) == ["vgg16-features.safetensors"]


def test_cached_vgg16_is_verified_by_tensor_values(tmp_path, monkeypatch):
    weights = load_file(downloads.fetch_vgg16())
    monkeypatch.setenv("PARAFOVEA_CACHE", str(tmp_path))
    path = tmp_path / "vgg16-features.safetensors"
    path.write_bytes(save(weights, {"by": "another"}))
    assert downloads.fetch_vgg16() == path
    for content in (save(weights | {"features.0.bias": -weights["features.0.bias"]}), b"cut off"):
        path.write_bytes(content)
        with pytest.raises(ParafoveaError, match="damaged or holds other weights"):
            downloads.fetch_vgg16()
