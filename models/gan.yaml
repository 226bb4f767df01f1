# The paper's GAN: a U-Net generator against a fully convolutional discriminator.
network: unet
objective: adversarial
# The paper's weight is 1. Chosen on simulated validation patients at the demo's budget: tune it for yours.
adversarial_weight: 0.002
profiles:
  demo: {pretrained: true, paired_only_share: 0.5}
