title: The client is one stage, not two
preregistration: ../paper/preregistrations/descriptive.md
seeds: [20270131, 20270132, 20270133]
network: {cut: 1}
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
