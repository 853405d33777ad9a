# A graph as users publish it. Every release must read it alike, so never edit this folder.
numbered: false
nodes:
  - {type: user, files: users.csv, id: Name, feat: [age, 2]}
  - {type: movie, files: "movies/*/*.parquet", id: movieId, label: genre}
edges:
  - {type: rates, from: user, to: movie, files: ratings.dat, reverse: rated_by, dangling: drop,
     header: false, delimiter: "|", comment: "#", null_values: ["?"], src: 0, dst: 1, weight: 2, time: 3}
  - {type: knows, from: user, to: user, undirected: true}
  - {type: marks, from: tag, to: movie, header: false, time: 2}
