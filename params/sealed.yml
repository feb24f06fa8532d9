title: The published sealed study, in full
preregistration: ../paper/preregistrations/sealed.md
seeds: [20261111, 20261112, 20261113]
protocol: published
min_dev_accuracy: 0.80

arms:
  RAW@16:
    candidates: [{channels: 16, size: 1, depth: 1}, {channels: 4, size: 1, depth: 4}, {channels: 2, size: 1, depth: 8}]
  RAW@64:
    candidates: [{channels: 64, size: 1, depth: 1}, {channels: 16, size: 1, depth: 4}, {channels: 8, size: 1, depth: 8}]
  RAW@256:
    candidates: [{channels: 64, size: 1, depth: 4}, {channels: 64, size: 2, depth: 1}, {channels: 32, size: 1, depth: 8}]
  RAW@1024:
    candidates: [{channels: 64, size: 2, depth: 4}, {channels: 64, size: 4, depth: 1}, {channels: 16, size: 4, depth: 4}]
  BOT@16:
    candidates: [{channels: 16, size: 1, depth: 1}, {channels: 4, size: 1, depth: 4}, {channels: 4, size: 2, depth: 1}]
  BOT@64:
    candidates: [{channels: 16, size: 1, depth: 4}, {channels: 4, size: 2, depth: 4}, {channels: 16, size: 2, depth: 1}]
  BOT@256:
    candidates: [{channels: 64, size: 1, depth: 4}, {channels: 16, size: 2, depth: 4}, {channels: 16, size: 4, depth: 1}]
  BOT@1024:
    candidates: [{channels: 16, size: 4, depth: 4}, {channels: 64, size: 2, depth: 4}, {channels: 16, size: 8, depth: 1}]
  TOPK@16:
    candidates: [
      {top: 2, depth: 9, unsent: 1}, {top: 2, depth: 9, unsent: 1.5}, {top: 2, depth: 9, unsent: 2}, {top: 2, depth: 9, unsent: 3},
      {top: 3, depth: 3, unsent: 1}, {top: 3, depth: 3, unsent: 1.5}, {top: 3, depth: 3, unsent: 2}, {top: 3, depth: 3, unsent: 3},
      {top: 4, depth: 1, unsent: 1}, {top: 4, depth: 1, unsent: 1.5}, {top: 4, depth: 1, unsent: 2}, {top: 4, depth: 1, unsent: 3},
      {depth: 1}]
  TOPK@64:
    candidates: &formats_of_64_bits [
      {depth: 6},
      {top: 4, depth: 16, unsent: 1}, {top: 4, depth: 16, unsent: 1.5}, {top: 4, depth: 16, unsent: 2}, {top: 4, depth: 16, unsent: 3},
      {top: 5, depth: 12, unsent: 1}, {top: 5, depth: 12, unsent: 1.5}, {top: 5, depth: 12, unsent: 2}, {top: 5, depth: 12, unsent: 3}]
  TOPK@256: {options: {depth: 16}} # also the symbolic message at 1,024 bits
  LAB:
  LAB-full: {options: {head: full}}
  TOPK-full: {cap: 64, options: {head: full}, candidates: *formats_of_64_bits}
  RAW-native: {options: {channels: 64, size: 8, depth: 8}, training: {epochs: 0}}
  TOPK-float: {options: {depth: 32}, first_seed_only: true}
  BOT-float: {like: BOT@64, options: {depth: 32}, first_seed_only: true, attacked: false}

attackers:
  Decoder-S: {repeats: 2}
  Decoder-L: {arms: [TOPK@64, BOT@64, RAW@64, LAB, RAW-native], first_seed_only: true}
leakage: Decoder-S
probes: [RAW@64, BOT@64, TOPK@64, LAB, LAB-full, TOPK-full]

primary: [TOPK@64, BOT@64]
interval: images
secondary:
  - [TOPK@16, BOT@16]
  - [TOPK@16, RAW@16]
  - [TOPK@64, RAW@64]
  - [TOPK@256, BOT@256]
  - [TOPK@256, RAW@256]
  - [TOPK@256, BOT@1024]
  - [TOPK@256, RAW@1024]
  - [LAB-full, BOT@64]
  - [TOPK-full, BOT@64]
  - [LAB, TOPK@64]
  - [TOPK@16, LAB]
  - [TOPK@64, LAB]
  - [TOPK@256, LAB]
  - [TOPK-float, TOPK@16]
  - [TOPK-float, TOPK@64]
  - [TOPK-float, TOPK@256]
