# The paper's GAN: a U-Net generator against a fully convolutional discriminator.
network: unet
objective: adversarial
adversarial_weight: 0.002
