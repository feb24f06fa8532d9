title: The real method on a short schedule
seeds: [1, 2]
network: {epochs: 4}
training: {epochs: 2}
min_dev_accuracy: 0.70
arms:
  TOPK@64:
  BOT@64:
  LAB:
  MATCH@64:
  POST@6-separable: {options: {head: separable}, training: {distil: 0.7}} # matched.yml trains it faster and longer
attackers: [MLP]
primary: [TOPK@64, BOT@64]
secondary: [[TOPK@64, MATCH@64], [POST@6-separable, TOPK@64]]
