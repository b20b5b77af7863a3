# Candidate schedules, on Reference alone. With no experiments, no test image meets a network.
preset: laptop
name: pilot-oliva8
seed: 1
dataset: {path: data/oliva8, per_class: {train: 160, val: 20, test: 80}}
image_size: 256
systems:
  reference: {transform: reference}
backbones:
  # The 2021 schedules, whole or shortened in proportion.
  alexnet-60-0.01: {model: alexnet, epochs: 60, lr: 0.01, milestones: [15, 30], checkpoints: []}
  alexnet-60-0.02: {model: alexnet, epochs: 60, lr: 0.02, milestones: [15, 30], checkpoints: []}
  alexnet-120-0.01: {model: alexnet, epochs: 120, lr: 0.01, milestones: [30, 60], checkpoints: []}
  alexnet-120-0.02: {model: alexnet, epochs: 120, lr: 0.02, milestones: [30, 60], checkpoints: []}
  resnet18-20-0.01: {model: resnet18, epochs: 20, lr: 0.01, milestones: [4, 8], checkpoints: []}
  resnet18-20-0.05: {model: resnet18, epochs: 20, lr: 0.05, milestones: [4, 8], checkpoints: []}
  resnet18-40-0.01: {model: resnet18, epochs: 40, lr: 0.01, milestones: [8, 16], checkpoints: []}
  resnet18-40-0.05: {model: resnet18, epochs: 40, lr: 0.05, milestones: [8, 16], checkpoints: []}
  # The 2020 optimiser. Its rate is constant, so one run shows every shorter one.
  constant-0.001: &constant
    {model: alexnet, epochs: 140, lr: 0.001, milestones: [], nesterov: false, weight_decay: 0, checkpoints: []}
  constant-0.005: {<<: *constant, lr: 0.005}
  constant-0.01: {<<: *constant, lr: 0.01}
runs: 2
experiments: []
quality_images: 0
