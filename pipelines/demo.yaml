# The paper's numbers of patients, with a grid, networks and a budget that suit two CPU cores.
simulation:
  patients: {train: 25, validation: 5, holdout: 10}
  holdout_visits: 3
  scanner: {matrix: 96, pixel_mm: 5.5, slice_mm: 6.5, tof_ps: 380}
training:
  attenuation:
    patch: [88, 64, 8]  # nearly a whole cross-section
    batch: 2
    iterations: 600
    learning_rate: 2e-3
    schedule: cosine
    gradient_weight: 1
    width: 8
    checkpoint_every: 50
