sources: [{path: daily, seeds: tasks.csv}]
names: [daily]
temporal: {inclusive: true}
global_batch_size: 4
fanouts: [1, 1]
