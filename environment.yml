# The same packages as pyproject.toml; tests/test_environment.py fails if the two differ.
name: wattbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - hatchling
  - editables
  - click>=8.2
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - jinja2>=3.1.5
  - joblib>=1.4
  - jupyterlab>=4.2
  - latex2mathml>=3.77
  - lazy-loader>=0.4
  - matplotlib-base>=3.9
  - nbconvert>=7.16.5
  - nbformat>=5.10
  - numba>=0.62,<0.69
  - numpy>=2.0
  - pandas>=3.0
  - papermill>=2.6
  - platformdirs>=4.2
  - pvlib>=0.11
  - pyarrow>=18
  - pydantic>=2.9
  - pygments>=2.15
  - pytorch-cpu>=2.4
  - requests>=2.32
  - ruamel.yaml>=0.18
  - scikit-learn>=1.5
  - scipy>=1.14
  - seaborn-base>=0.13.2
  - tqdm>=4.66
  - urllib3>=2
  # optional extras
  - nbgrader>=0.9
  - dask-core>=2024.1
  - distributed>=2024.1
  - gymnasium>=1.0
  - stable-baselines3>=2.4
  # for the manual
  - furo
  - myst-parser>=4
  - sphinx>=8
  # for tests and benchmarks
  - hypothesis
  - mpmath
  - mypy
  - pytest
  - pytest-xdist
  - ruff
  - selenium
  - simpy
