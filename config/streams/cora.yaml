# One graph needs no schedule. For validation, the same file serves Loader("cora", split="val", mode="eval").

sources: [/srv/graphs/cora]
names: [cora]

global_batch_size: 140
fanouts: [10, 10]
