# Systems that differ only in their noise. Any difference found between them is a false positive.
preset: laptop
name: noise-control
seed: 1
dataset: {path: data/oliva8, per_class: {train: 160, val: 20, test: 80}}
systems:
  noise-1: {transform: texture, noise_seed: 1}
  noise-2: {transform: texture, noise_seed: 2}
  noise-3: {transform: texture, noise_seed: 3}
  noise-4: {transform: texture, noise_seed: 4}
  noise-5: {transform: texture, noise_seed: 5}
backbones:
  small: {checkpoints: []}
experiments:
  - generalization
  - scotoma
  - glaucoma
  - left2right
  - top2bottom
  - window_conflict
  - square_conflict
  - low_pass
  - low_pass_gray
  - high_pass
  - high_pass_gray
  - shift: {experiment: "examples/findings/shift.py:shift", levels: [0, 1, 2, 3, 4], x_label: Shift (px)}
quality_images: 0
