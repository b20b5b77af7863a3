"""Train, checkpoint, reload and evaluate one small model of each of many families.

Arguments select models by name. Each runs in a child process, so that a crash fails only that one.
The published weights are stand-ins, and nothing is downloaded.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision

from parafovea.compute.runtime import Runtime
from parafovea.data.batches import ImageSet
from parafovea.data.store import ImageStore, create_image_dataset
from parafovea.experiments.networks import NetworkLoader
from parafovea.io import hdf5
from parafovea.io.weights import read_weights, write_weights
from parafovea.training.feature_extractor import check_model_runs, write_extractor_weights
from parafovea.training.loop import train_network
from parafovea.training.outputs import FeatureExtractorWeights, get_checkpoint_filename
from parafovea.training.settings import TrainingConfig, read_backbone
from parafovea.training.trainer import Trainer, TrainingData

TORCHVISION_MODELS = """alexnet convnext_tiny densenet121 efficientnet_b0 googlenet inception_v3
maxvit_t mnasnet0_5 mobilenet_v2 mobilenet_v3_small regnet_y_400mf resnet18 shufflenet_v2_x0_5
squeezenet1_1 swin_t swin_v2_t vit_b_32"""
TIMM_MODELS = """cait_xxs24_224 coat_lite_tiny convit_tiny convmixer_1024_20_ks9_p14 convnextv2_atto
crossvit_tiny_240 cs3darknet_focus_s davit_tiny deit_tiny_distilled_patch16_224 densenet121 dla46_c
dpn68 eca_botnext26ts_256 edgenext_xx_small efficientformer_l1 efficientformerv2_s0 efficientvit_b0
efficientvit_m0 ese_vovnet19b_dw eva02_tiny_patch14_224 fasternet_t0 fastvit_t8 focalnet_tiny_srf
gcvit_xxtiny gernet_s ghostnetv2_100 hgnetv2_b0 hiera_tiny_224 hrnet_w18_small inception_next_atto
lambda_resnet26t lcnet_050 legacy_seresnet18 levit_128s mambaout_femto maxvit_rmlp_pico_rw_256
mobilenetv4_conv_small_050 mobileone_s0 mobilevit_xxs mobilevitv2_050 mvitv2_tiny nest_tiny_jx
nf_regnet_b1 pit_ti_224 poolformerv2_s12 pvt_v2_b0 regnetx_002 repghostnet_050 repvgg_a0 repvit_m0_9
res2net50_48w_2s resmlp_12_224 resnest14d resnet10t resnetv2_18 rexnet_100 selecsls42b sequencer2d_s
shvit_s1 skresnet18 starnet_s1 swiftformer_xs swin_tiny_patch4_window7_224 swinv2_cr_tiny_ns_224
tf_efficientnet_lite0 tiny_vit_5m_224 tnt_s_patch16_224 tresnet_m twins_svt_small visformer_tiny
vit_tiny_patch16_224 vit_tiny_r_s16_p8_224 volo_d1_224 xcit_nano_12_p16_224"""
IMAGE_SIZE = 64
# These are refused at IMAGE_SIZE.
LARGER_IMAGE_SIZES = {
    "inception_v3": 96,
    "maxvit_t": 224,
    "timm/resmlp_12_224": 224,
    "timm/eca_botnext26ts_256": 256,
}
CLASSES = ("a", "b", "c")
IMAGE_COUNT = 8
TIMEOUT_SECONDS = 300


def write_stand_in_weights(name: str) -> TrainingConfig:
    """Return a backbone whose published weights are random ones in the cache."""
    if name.startswith("timm/"):
        name = f"timm/{timm.list_pretrained(name.removeprefix('timm/') + '.*')[0]}"
    keys = {"pretrained": True, "epochs": 1, "batch_size": IMAGE_COUNT // 2}
    spec = read_backbone(name, keys, 2021)
    assert isinstance(spec, TrainingConfig) and spec.kind.get_weights_path
    path = spec.kind.get_weights_path(name)
    path.parent.mkdir(parents=True)
    if name.startswith("timm/"):
        write_weights(path, timm.create_model(name.removeprefix("timm/")).state_dict())
    else:
        torch.save(torchvision.models.get_model(name).state_dict(), path)
    return spec


def check_model(name: str, directory: Path) -> None:
    os.environ["PARAFOVEA_CACHE"] = str(directory / "cache")
    torch.manual_seed(0)
    image_size = LARGER_IMAGE_SIZES.get(name, IMAGE_SIZE)
    runtime = Runtime.from_options("cpu", "float32")
    spec = write_stand_in_weights(name)
    check_model_runs(spec, len(CLASSES), image_size)
    write_extractor_weights(spec, len(CLASSES), image_size, 0, directory / "body.safetensors")
    body = FeatureExtractorWeights.read(directory / "body.safetensors")

    pixels = torch.randint(256, (IMAGE_COUNT, image_size, image_size, 3), dtype=torch.uint8)
    with hdf5.create_file(directory / "images.h5", {}) as file:
        create_image_dataset(file, range(IMAGE_COUNT), image_size)[:] = pixels.numpy()
    images = ImageSet(ImageStore([directory / "images.h5"]), np.arange(IMAGE_COUNT), runtime.device)
    labels = np.arange(IMAGE_COUNT) % len(CLASSES)
    data = TrainingData(images, labels, images, labels, len(CLASSES))
    trainer = Trainer(spec, data, 0, runtime, extractor_weights=body)
    train_network(trainer, directory, [0, 1], {})

    loader = NetworkLoader(spec, CLASSES, image_size, runtime, body)
    inputs = loader.preprocessor(pixels)
    with torch.no_grad():
        expected = trainer.model.eval()(inputs)
        actual = loader(directory / get_checkpoint_filename(1)).model(inputs)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3 * float(expected.abs().max()))
    checkpoints = [read_weights(directory / get_checkpoint_filename(epoch)) for epoch in (0, 1)]
    first_key = next(key for key, value in trainer.model.named_parameters() if value.ndim > 1)
    assert not torch.equal(*(state[first_key] for state in checkpoints)), f"{first_key} is constant"


def run_check(name: str) -> bool:
    with tempfile.TemporaryDirectory() as directory:
        context = multiprocessing.get_context("fork")
        process = context.Process(target=check_model, args=(name, Path(directory)))
        process.start()
        process.join(TIMEOUT_SECONDS)
        process.kill()
        process.join()
    print(name, f"failed with exit code {process.exitcode}" if process.exitcode else "passed")
    return not process.exitcode


if __name__ == "__main__":
    all_names = [*TORCHVISION_MODELS.split(), *(f"timm/{name}" for name in TIMM_MODELS.split())]
    if failed_names := [name for name in sys.argv[1:] or all_names if not run_check(name)]:
        sys.exit(f"Failed: {' '.join(failed_names)}")
