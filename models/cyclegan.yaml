# The paper's CycleGAN: residual generators both ways, each against its own discriminator.
network: residual
objective: cycle
# The paper weighs its terms alike but gives no intensity scale. On ours the paired term is
# about a hundredth of a cross-entropy.
adversarial_weight: 0.002
profiles:
  # A full iteration costs three times a paired one, too much for a CPU's budget.
  demo: {iterations: 900, paired_only_share: 0.85}
