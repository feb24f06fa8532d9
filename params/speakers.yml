title: What class scores tell of the speaker
preregistration: ../paper/preregistrations/speakers.md
seeds: [20270211, 20270212, 20270213]
data: spoken-digits
secrets: [speaker]
split: per-seed
training: {epochs: 30}
min_dev_accuracy: 0.90
keep_weights: false

arms:
  DOUBT@5:
  TOPK@64:
  LAB:
  POST@5:
  POST@6:
  TOPK@64-adversarial: {training: {adversary: 1, against: speaker}}
  MATCH@64:
  BOT@64:

primary: [DOUBT@5, TOPK@64]
secondary: [[DOUBT@5, LAB], [POST@5, DOUBT@5], [TOPK@64, BOT@64], [TOPK@64-adversarial, TOPK@64]]
