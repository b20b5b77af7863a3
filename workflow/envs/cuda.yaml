# PyPI's torch for Linux always has CUDA. conda would pick a CPU build on a login node.
# Its 2.9 is built with CUDA 12.8, so unlike the newest it runs on a V100 and with older drivers.
channels:
  - conda-forge
dependencies:
  - python =3.12
  - pip
  - pip:
      - psutil >=7
      - h5py >=3.12.1
      - huggingface_hub >=0.30
      - imagecodecs >=2026.3.6
      - jinja2 >=3.1
      - markupsafe >=2.1
      - matplotlib >=3.9
      - numpy >=2.0
      - pandas >=2.2.2
      - pillow >=11.3
      - pillow-heif >=1.0
      - piq >=0.8
      - plenoptic >=2.0
      - pyrtools >=1.0.9
      - pyyaml >=6.0
      - requests >=2.32.2
      - safetensors >=0.5
      - scipy >=1.13
      - threadpoolctl >=3.5
      - tifffile >=2026.3.3
      - timm >=1.0.15
      - torch >=2.9,<2.10
      - torchmetrics >=1.9,<1.10
      - torchvision >=0.24
      - tqdm >=4.66
