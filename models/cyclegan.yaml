# The paper's CycleGAN: residual generators both ways, each against its own discriminator.
network: residual
objective: cycle
adversarial_weight: 0.002
