# The paper's CycleGAN: residual generators both ways, each against its own discriminator.
network: residual
objective: cycle
# The paper weighs its terms alike but gives no intensity scale. On ours the paired term is
# about a hundredth of a cross-entropy.
adversarial_weight: 0.002
profiles:
  demo: {iterations: 400}  # each one costs nearly four times as much as UNET's
