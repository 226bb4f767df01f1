"""What attenuation correction gives the harness: its scores, its rules and its figures.

Scores are in float64, on the reference's grid. Organs leave out lesion voxels. Where a mask or a CT is
shorter or narrower than the PET, the body is completed from the reference's outline. The margin of 2 mm that
Dong et al. give a lesion holds no voxel of a PET image, so ours is at least one voxel.

A figure that cannot be computed fails. A lesion too small to have an SD is not assessed for SNR and CNR. A
challenger is worse than the champion by one-sided paired t-tests by patient of |ME| and NMSE in every VOI, at
0.05 after Holm's correction.
"""
