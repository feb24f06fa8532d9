title: The sealed study's primary rows at full length, for a machine without a GPU
preregistration: ../paper/preregistrations/sealed.md
seeds: [20261111, 20261112, 20261113]
protocol: published
min_dev_accuracy: 0.80
arms: [TOPK@64, BOT@64, LAB] # the default formats are the published choices
attackers: [Decoder-S]
leakage: Decoder-S
interval: images
secondary: [[LAB, TOPK@64], [TOPK@64, LAB]]
