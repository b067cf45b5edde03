# conda env create -f environment.yml && conda activate fabric-workbench && workbench lab
name: fabric-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.13 # conda-forge's newest JAX is built for these.
  - anywidget>=0.9
  - cloudpickle>=3
  - fastexcel>=0.18
  - httpx>=0.27
  - ipython>=8.12
  - ipywidgets>=8.1
  - jax>=0.9
  - jaxlib=*=cpu*
  - jinja2>=3.1
  - jupyterlab>=4.2
  - lark>=1.2
  - lazy-loader>=0.4
  - networkx>=3.4
  - numba>=0.63,<0.69
  - numpy>=2
  - optax>=0.2.4
  - pandas>=2.2.2
  - plotly>=7
  - polars>=1.44.1
  - prometheus_client>=0.20
  - protobuf>=5.29.1
  - pyarrow>=17
  - pydantic>=2.8
  - pydantic-core>=2.20
  - pyyaml>=6
  - scipy>=1.15
  - tqdm>=4.66
  - traitlets>=5.14
  - typer>=0.16
  - xlsxwriter>=3.2
  - pip
  - pip:
      - --editable . # Only the workbench itself: all that it needs is above.
