# Four questions that the papers could not ask, on Oliva and Torralba's scenes.
preset: laptop
name: rivals
seed: 2027
runs: 12
# The luck of the test images limits most intervals, so the test split is as large as the set allows.
dataset: {path: data/oliva8, per_class: {train: 140, val: 16, test: 100}}
systems:
  reference:  {transform: reference}
  texture:    {transform: texture, scale: 0.4}
  blur-ssim:  {transform: uniform_blur, match: texture}
  blur-lpips: {transform: uniform_blur, match: texture, metric: lpips}
  acuity:     {transform: geisler_perry, match: texture}
  cortex:     {transform: log_polar, match: texture}
backbones:
  small: {checkpoints: []}
  probe: {model: timm/resnet18.a1_in1k, pretrained: true, train: head}
experiments:
  generalization: {checkpoints: headline}
  scotoma: {levels: [0, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 1]}
  glaucoma: {levels: [0, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 1]}
  aperture:
quality_images: 64
hypotheses:
  # 1. Does texture still beat blur when they are matched by LPIPS, and not by SSIM?
  beats-blur-ssim:  {experiment: generalization, measure: iid, expect: texture > blur-ssim}
  beats-blur-lpips: {experiment: generalization, measure: iid, expect: texture > blur-lpips}
  # 2. At equal SSIM, how does it stand against Geisler-Perry and log-polar sampling?
  beats-acuity: {experiment: generalization, measure: iid, expect: texture > acuity}
  beats-cortex: {experiment: generalization, measure: iid, expect: texture > cortex}
  # 3. Is any system more robust to occlusion once its head start is removed?
  # The first two are the 2021 paper's claim. The third expects a sharp centre to help in a tunnel.
  robust-to-scotoma:  {experiment: scotoma, measure: retention, expect: texture > blur-ssim}
  robust-to-glaucoma: {experiment: glaucoma, measure: retention, expect: texture > blur-ssim}
  centre-helps:       {experiment: glaucoma, measure: retention, expect: cortex > reference}
  # 4. Which system's critical radius is nearest to people's 7.4 degrees?
  # We expect networks to lie above it, and cortex, whose periphery is coarsest, to lie nearest.
  texture-leans-in: {experiment: aperture, measure: crossover, expect: texture < reference}
  cortex-leans-in:  {experiment: aperture, measure: crossover, expect: cortex < texture}
  like-people:      {experiment: aperture, measure: crossover, expect: cortex = 7.4, margin: 1}
