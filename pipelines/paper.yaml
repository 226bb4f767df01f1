# The sizes of Dong et al. (2020). Needs a GPU.
simulation:
  patients: {train: 25, validation: 5, holdout: 10}
  holdout_visits: 3
  scanner: {matrix: 192, pixel_mm: 3.65, slice_mm: 3.27, iterations: 3, subsets: 24, tof_ps: 550, nac_tof: false}
training:
  attenuation:
    patch: [72, 72, 32]
    # The paper also corrects in patches, with overlap: [60, 60, 24]. That visits each voxel up to 144 times.
    batch: 20
    iterations: 86000
    learning_rate: 2e-4
    width: 32
    checkpoint_every: 500
