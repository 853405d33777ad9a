# What the linters and pytest run in.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - krb5=1.22
  - lightning=2.6.6
  - numpy=2.4.6
  - openmpi=5
  - pip
  - pyarrow=23.0.0
  - pyg-lib=0.4.0=cpu*
  - pyspark=4.1.2
  - pytorch=2.7.1=cpu*
  - pytorch_geometric=2.7.0
  - pyyaml=6.0
  - pip:
      - maturin==1.17.0
      - ml_dtypes==0.5.4
      - mypy==2.5.0
      - pytest==9.2.0
      - ruff==0.17.8
