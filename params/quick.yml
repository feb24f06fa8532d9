title: The real method on a short schedule
seeds: [1, 2, 3]
task_images: 10000 # of 35,000; the attacker's images and the test images are whole
network: {epochs: 3}
training: {epochs: 2, rate: 0.01}
min_dev_accuracy: 0.50
compact_scores: true
arms:
  TOPK@64:
  BOT@64:
  LAB:
  MATCH@64:
  POST@6-separable: {options: {head: separable}, training: {distil: 0.7}}
attackers: {MLP: {epochs: 4}}
primary: [TOPK@64, BOT@64]
secondary: [[TOPK@64, MATCH@64], [POST@6-separable, TOPK@64]]
