# Three graphs on a schedule: start on the first, then move to an even mix.
# `graphfeed plan citations.yaml --svg schedule.svg` draws it.

data_root: /srv/graphs # or hdfs://cluster/graphs, or s3://bucket/graphs
sources: [acmv9, citationv1, dblpv7]
names: [acm, citation, dblp]

schedule:
  - schedule_type: const
    weights: [9, 1, 0]
    steps: 1000
  - schedule_type: changing
    init_weights: [9, 1, 0]
    end_weights: [1, 1, 1]
    steps: 3000
  - schedule_type: const # It takes the steps that are left.
    weights: [1, 1, 1]

total_steps: 5000
global_batch_size: 1024
fanouts: [15, 10, 5]
