"""CycleGAN, UNET and GAN for attenuation correction, after Dong et al. (2020), and users' own networks."""
