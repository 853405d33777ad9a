# DGL needs an older torch than PyG. This also has the oldest Python and pyarrow that graphfeed supports.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.10
  - dgl=2.2.1
  - ml_dtypes=0.3
  - numpy=1.26
  - pyarrow=17.0.0
  - pytorch=2.3.1=cpu*
  - torchdata=0.7.1
