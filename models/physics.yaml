# Ours: one network finds the attenuation and scatter, the scanner's physics corrects, and a second refines.
network: physics
# Starts from the shipped weights, which were trained on simulated patients.
pretrained: true
profiles:
  smoke: {anatomy_iterations: 3, iterations: 3, checkpoint_every: 1}
