# The paper's CycleGAN: residual generators both ways, each against its own discriminator.
network: residual
objective: cycle
# The paper's weight is 1. Chosen on simulated validation patients at the demo's budget: tune it for yours.
adversarial_weight: 0.002
profiles:
  # Fine-tunes the shipped weights, which are this wide. A full iteration costs five times a paired one.
  demo: {pretrained: true, optimiser: muon, learning_rate: 2e-4, iterations: 300, width: 16, paired_only_share: 0.97}
