# How each model is trained, unless a study says otherwise. Any other model gets resnet18's values.
every: {batch_size: 128, schedule: steps, milestones: [], gamma: 0.1, momentum: 0.9, nesterov: true, weight_decay: 0.0005}
small: {epochs: 15, checkpoints: [0, 1, 15], batch_size: 64, lr: 0.02, schedule: one_cycle, resample_count: 10}
2021:
  every: {}
  alexnet: {epochs: 120, checkpoints: [0, 1, 5, 30, 70, 120], lr: 0.01, milestones: [30, 60], gamma: 0.5}
  resnet18: {epochs: 80, checkpoints: [0, 1, 4, 20, 60, 80], lr: 0.05, milestones: [16, 32], gamma: 0.25}
2020:
  every: {nesterov: false, weight_decay: 0.0}
  alexnet: {epochs: 360, checkpoints: [270, 360], headline: 270, lr: 0.001}
  resnet18: {epochs: 180, checkpoints: [90, 120, 180], headline: 90, lr: 0.0005}

# With `train: head`, and with `pretrained: true`. A model is delicate unless it is known to have no
# attention, token mixer or layer normalisation.
head: {epochs: 30, checkpoints: [], batch_size: 64, lr: 0.003, schedule: one_cycle, resample_count: 10}
pretrained: {epochs: 6, checkpoints: [], batch_size: 32, lr: 0.02, schedule: one_cycle, resample_count: 10}
delicate: {epochs: 6, checkpoints: [], batch_size: 32, lr: 0.0005, schedule: one_cycle, resample_count: 10}

# What differs with `optimizer: adamw`, which is the default for the three rows above.
adamw:
  every: {lr: 0.001, weight_decay: 0.05, nesterov: false}
  delicate: {lr: 0.00003}
