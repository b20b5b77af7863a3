# The first two questions of rivals.yaml again, on scenes that had no part in making the codec.
# That study forecast that about 4,000 test images would settle the first question for the probe.
preset: laptop
name: rivals-miniplaces20
seed: 2028
runs: 5
dataset: {path: data/miniplaces20, per_class: {train: 150, val: 6, test: 250}}
systems:
  reference:  {transform: reference}
  texture:    {transform: texture, scale: 0.4}
  blur-ssim:  {transform: uniform_blur, match: texture}
  blur-lpips: {transform: uniform_blur, match: texture, metric: lpips}
  acuity:     {transform: geisler_perry, match: texture}
  cortex:     {transform: log_polar, match: texture}
backbones:
  probe: {model: timm/resnet18.a1_in1k, pretrained: true, train: head}
experiments:
  generalization: {checkpoints: headline}
quality_images: 0
hypotheses:
  beats-blur-ssim:  {experiment: generalization, measure: iid, expect: texture > blur-ssim}
  beats-blur-lpips: {experiment: generalization, measure: iid, expect: texture > blur-lpips}
  like-blur-lpips:  {experiment: generalization, measure: iid, expect: texture = blur-lpips, margin: 2}
  beats-acuity:     {experiment: generalization, measure: iid, expect: texture > acuity}
  beats-cortex:     {experiment: generalization, measure: iid, expect: texture > cortex}
