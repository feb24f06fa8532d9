title: Each arm trains its own copy of the client
preregistration: ../paper/preregistrations/descriptive.md
seeds: [20270141, 20270142, 20270143]
training: {end_to_end: true}
min_dev_accuracy: 0.80
arms:
  TOPK@64:
  MATCH@64:
  BOT@64:
  POST@6-separable: {options: {head: separable}, training: {epochs: 30, distil: 0.7, rate: 5e-3}}
  LAB:
attackers:
  MLP:
  MLP-query: {model: MLP, loss: log-mse, queries: 8, epochs: 6}
  Decoder-S: {arms: [TOPK@64, MATCH@64, BOT@64, POST@6-separable]}
secondary: [[TOPK@64, BOT@64], [POST@6-separable, TOPK@64]]
keep_weights: false
compact_scores: true
