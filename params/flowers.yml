title: When the server matters
preregistration: ../paper/preregistrations/flowers.md
seeds: [20270201, 20270202, 20270203]
data: flowers
size: 128
split: per-seed
network: {model: timm/resnet18.a1_in1k, cut: layer1}
server: timm/vit_small_patch14_dinov2.lvd142m
training: {epochs: 10, rate: 5e-3}
min_dev_accuracy: 0.75
keep_weights: false

arms:
  LAB: &separable {options: {head: separable}}
  TOPK@64: *separable
  MATCH@64: *separable
  MATCH@1024: *separable
  BOT@1024: &bottleneck {options: {channels: 64}, training: {epochs: 6, rate: 8e-3}}
  BOT@4096: *bottleneck
  LOCAL:
  PIXELS@1024:
  WEBP@1024: {options: {side: 20}}
  JPEG@4096: {options: {side: 48}}
  WEBP@4096: {options: {side: 42}}
  JPEG@8192: {options: {side: 64}}
  WEBP@8192: {options: {side: 66}}
  CASCADE@4096: {options: {side: 42}}
  CASCADE@8192: {options: {side: 66}}

primary: [CASCADE@8192, WEBP@8192]
secondary:
  - [CASCADE@8192, JPEG@8192]
  - [CASCADE@4096, WEBP@4096]
  - [CASCADE@8192, LAB]
  - [LAB, LOCAL]
  - [LAB, WEBP@1024]
  - [LAB, WEBP@4096]
  - [MATCH@1024, WEBP@1024]
  - [MATCH@1024, BOT@1024]
  - [TOPK@64, MATCH@64]
