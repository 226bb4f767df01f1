# Tries the whole pipeline in a few minutes. Its models are useless, and its hold-out too small to pass.
simulation:
  patients: {train: 4, validation: 1, holdout: 3}
  holdout_visits: 2
  scanner: {matrix: 48, pixel_mm: 11.0, slice_mm: 12.0}
training:
  attenuation:
    patch: [40, 32, 8]
    batch: 2
    iterations: 20
    learning_rate: 5e-3
    schedule: cosine
    width: 4
    checkpoint_every: 5
