# The oldest trainer's environment that bopkit supports. conda-forge has a PyTorch 2.1 without gigabytes of CUDA.
channels:
  - conda-forge
dependencies:
  - python=3.10.13
  - pytorch=2.1.0=cpu_generic*
  - numpy=1.26.0
  - pip
  - uv
