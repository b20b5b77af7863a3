import functools
import http.server
import json
import shutil
import threading
import zipfile

import pytest
import torch
from support.helpers import (
    REFERENCE_ONLY,
    TINY_CONFIG,
    list_pending_jobs,
    run_study,
    write_image_directory,
)

from parafovea import Foveation
from parafovea.errors import ParafoveaError
from parafovea.io import hdf5
from parafovea.io.files import hash_file
from parafovea.io.weights import read_weights
from parafovea.jobs.decoder import DecoderJob
from parafovea.planner.planning import Planner
from parafovea.stages.runner import run_job
from parafovea.transforms.codec.codecs import BuiltinCodec
from parafovea.transforms.codec.downloads import fetch_deza
from parafovea.transforms.codec.files import get_deza_directory
from parafovea.transforms.codec.noise import BANK_CELLS
from parafovea.transforms.codec.training import loop


@pytest.fixture
def served_archive(tmp_path, monkeypatch):
    """The path at which a local server offers the authors' archive."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv(
            "PARAFOVEA_DEZA_URL", f"http://127.0.0.1:{server.server_port}/models.zip"
        )
        monkeypatch.setenv("PARAFOVEA_CACHE", str(tmp_path / "cache"))
        yield tmp_path / "models.zip"
        server.shutdown()


def write_archive(archive, files):
    with zipfile.ZipFile(archive, "w") as members:
        for name, file in files.items():
            members.write(file, f"modelsPyTorch/{name}")


def test_deza_is_downloaded_once_and_its_hash_recorded(
    served_archive, authors_codec_directory, tmp_path
):
    write_archive(served_archive, {file.name: file for file in authors_codec_directory.iterdir()})
    sizes = {"classes": ["coast", "forest"], "per_class": {"train": 1, "val": 1, "test": 2}}
    config = TINY_CONFIG | REFERENCE_ONLY | {"codec": "deza", "dataset": sizes}
    assert ("download_deza",) in list_pending_jobs(config, tmp_path)
    study = run_study(config, tmp_path, until="render")
    served_archive.unlink()
    assert ("download_deza",) not in list_pending_jobs(config | {"name": "other"}, tmp_path)
    with hdf5.open_file(study.paths.get_shard_file("reference", 1)) as file:
        recorded = json.loads(file.attrs["codec_sha256"])
    assert recorded == {file.name: hash_file(file) for file in authors_codec_directory.iterdir()}


@pytest.mark.parametrize("failure", ["dead link", "web page", "other members", "swapped files"])
def test_failed_download_lists_alternatives_and_leaves_no_files(
    served_archive, authors_codec_directory, failure
):
    decoder, encoder = sorted(authors_codec_directory.iterdir())
    if failure == "web page":
        served_archive.write_text("<html>This link has expired</html>")
    elif failure == "other members":
        write_archive(served_archive, {"readme.pth": decoder})
    elif failure == "swapped files":
        write_archive(served_archive, {encoder.name: decoder, decoder.name: encoder})
    with pytest.raises(ParafoveaError, match="codec: builtin, or codec: <directory>"):
        fetch_deza()
    assert not get_deza_directory().exists()


def test_the_classic_pair_loads_with_its_deeper_layers(authors_codec_directory, tmp_path, photos):
    shutil.copy(authors_codec_directory / "decoder-content-similar.pth", tmp_path / "decoder.pth")
    encoder = torch.load(authors_codec_directory / "vgg_normalised.pth") | {
        "32.weight": torch.ones(1)
    }
    torch.save(encoder, tmp_path / "vgg_normalised.pth", _use_new_zipfile_serialization=False)
    first, second = (
        Foveation(size=64, codec=f)(photos[0]) for f in (authors_codec_directory, tmp_path)
    )
    assert torch.equal(first, second)


def test_pickled_code_is_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"weight": Payload()}, tmp_path / "weights.pth")
    with pytest.raises(ParafoveaError, match="never run"):
        read_weights(tmp_path / "weights.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("codec", ["builtin", "distilled"])
def test_the_decoder_retrains_resumes_and_serves_as_a_codec(tmp_path, monkeypatch, photos, codec):
    bank = torch.rand(BANK_CELLS**2, 512)  # encoding the real one takes seconds in each run
    monkeypatch.setattr(BuiltinCodec, "get_bank", lambda *_: bank)
    decoder = {
        "photos": str(write_image_directory(tmp_path / "photos", {"any": 2}, 160)),
        "codec": codec,
        "steps": 3,
        "batch_size": 1,
    }

    def retrain_decoder(name):  # separate directories prevent reuse of the first run's output
        start = Planner(TINY_CONFIG | {"decoder": decoder}, tmp_path / name)
        jobs = [DecoderJob.get_or_create(start.study)]
        start.find_pending_jobs(requested_jobs=jobs)
        job = DecoderJob.get_or_create(start.apply_plan(start.build_plan(jobs, jobs)))
        run_job(job)
        return job.output.path

    uninterrupted = retrain_decoder("whole")
    steps = []

    def interrupt_third_call(recipe, step, rate=loop.DecoderTrainingConfig.get_learning_rate):
        steps.append(step)
        if len(steps) == 3:
            raise KeyboardInterrupt
        return rate(recipe, step)

    monkeypatch.setattr(loop.DecoderTrainingConfig, "get_learning_rate", interrupt_third_call)
    with pytest.raises(KeyboardInterrupt):
        retrain_decoder("resumed")
    resumed = retrain_decoder("resumed")
    assert steps[3] == 1
    assert hash_file(resumed) == hash_file(uninterrupted)
    assert Foveation(size=64, codec=uninterrupted)(photos[0]).std() > 0
