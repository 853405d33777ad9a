task: graph
sources: [rings, rings]
names: [a, b]
names_weights: {a: 3, b: 1}
global_batch_nodes: 24
level: node
feature_dtype: int8
pad: {nodes: 16, edges: 16, graphs: 8}
