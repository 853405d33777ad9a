# Temporal link prediction on a graph of users and movies, with recent ratings drawn three times as often as old ones.
# The graph's graph.yaml has the edge type `rates` and its reverse, with `time` in seconds since 1970.

data_root: /srv/graphs
sources:
  - {path: movielens, type: rates, time_range: [null, 1_300_000_000]}
  - {path: movielens, type: rates, time_range: [1_300_000_000, 1_450_000_000]}
names: [old, recent]
names_weights: {old: 1, recent: 3}

task: link
negatives: 2
temporal: true # A rating sees all that came before it, and never itself.
sampler: recent

global_batch_size: 512
fanouts: [10, 5]
