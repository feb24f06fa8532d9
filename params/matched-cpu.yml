title: The matched study for a machine without a GPU
preregistration: ../paper/preregistrations/matched.md
seeds: [20270121, 20270122, 20270123]
split: per-seed
min_dev_accuracy: 0.80
max_client_macs: 25056015 # 1% above TOPK's

arms:
  TOPK@64:
  MATCH@64:
  BOT@64:
  LAB:
  MATCH@16:
  POST@6:
  POST@8:
  POST@10:
  SPARSE@64:
  LEAK@64: {codec: MATCH, training: {leak: true}}
  TOPK@64-distilled: {training: &distilled {epochs: 30, distil: 0.7}}
  POST@8-distilled: {training: *distilled}
  MATCH@64-distilled: {training: *distilled}
  MATCH@64-adversarial: {training: {<<: *distilled, adversary: 2}}
  MATCH@64-decorrelated: {training: {<<: *distilled, decorrelate: 2}}
  TOPK@64-separable: &separable {options: {head: separable}, training: {<<: *distilled, rate: 5e-3}}
  POST@6-separable: *separable

attackers:
  MLP:
  MLP-query: {model: MLP, loss: log-mse, queries: 8, epochs: 6, curve: [2500, 5000, 10000, 20000, 50000]}
rank: true
judge_epochs: 10
compact_scores: true

primary: [TOPK@64, MATCH@64]
secondary:
  - [TOPK@64, BOT@64]
  - [POST@6-separable, TOPK@64]
  - [TOPK@64-distilled, TOPK@64]
  - [TOPK@64-separable, TOPK@64]
  - [POST@6-separable, TOPK@64-separable]
  - [MATCH@64-adversarial, MATCH@64-distilled]
  - [MATCH@64-decorrelated, MATCH@64-distilled]
