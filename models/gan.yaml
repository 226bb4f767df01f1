# The paper's GAN: a U-Net generator against a fully convolutional discriminator.
network: unet
objective: adversarial
# The paper weighs its terms alike but gives no intensity scale. On ours the paired term is
# about a hundredth of a cross-entropy.
adversarial_weight: 0.002
