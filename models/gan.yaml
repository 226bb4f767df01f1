# The paper's GAN: a U-Net generator against a fully convolutional discriminator.
network: unet
objective: adversarial
# The paper's weight is 1. Chosen on simulated validation patients at the demo's budget: tune it for yours.
adversarial_weight: 0.002
profiles:
  # Fine-tunes the shipped weights.
  demo: {pretrained: true, optimiser: muon, learning_rate: 2e-4, iterations: 300, paired_only_share: 0.8}
