# Ours: a network finds the attenuation and scatter and the scanner's physics corrects, by turns.
network: physics
# Starts from the shipped weights, which were trained on simulated patients.
pretrained: true
profiles:
  smoke: {iterations: 3, readings: 2}
