# The 2021 study on Oliva and Torralba's scenes. Schedules are from pilot-oliva8.yaml.
preset: laptop
name: oliva8-2021
seed: 1
dataset: {path: data/oliva8, per_class: {train: 160, val: 20, test: 80}}
image_size: 256
backbones:
  alexnet: {epochs: 120, lr: 0.01, milestones: [30, 60], checkpoints: []}
  resnet18: {epochs: 40, lr: 0.05, milestones: [8, 16], checkpoints: []}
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
  # The same stimuli for every network, which leaves only what the networks learned.
  - window_conflict_same: {experiment: window_conflict, stimuli_from: reference}
  - square_conflict_same: {experiment: square_conflict, stimuli_from: reference}
  - low_pass_same: {experiment: low_pass, stimuli_from: reference}
  - low_pass_gray_same: {experiment: low_pass_gray, stimuli_from: reference}
  - high_pass_same: {experiment: high_pass, stimuli_from: reference}
  - high_pass_gray_same: {experiment: high_pass_gray, stimuli_from: reference}
quality_images: 0
