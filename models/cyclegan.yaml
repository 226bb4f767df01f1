# The paper's CycleGAN: residual generators both ways, each against its own discriminator.
network: residual
objective: cycle
# The paper's weight is 1. Chosen on simulated validation patients at the demo's budget: tune it for yours.
adversarial_weight: 0.002
profiles:
  # A full iteration costs five times a paired one, too much for a CPU's budget. The shipped weights are this wide.
  demo: {pretrained: true, width: 16, paired_only_share: 0.95}
