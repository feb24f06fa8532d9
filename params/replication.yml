title: The published replication, in full
preregistration: ../paper/preregistrations/replication.md
seeds: [20261121, 20261122, 20261123, 20261124, 20261125, 20261126]
protocol: published
min_dev_accuracy: 0.80
arms:
  TOPK@64: {options: {depth: 6}}
  BOT@64: {options: {channels: 16, size: 2, depth: 1}}
  LAB:
attackers: [Decoder-L, Decoder-S]
leakage: Decoder-L
rule: replication
interval: two-level
pool: {record: sealed, attacker: Decoder-S}
keep_weights: false
