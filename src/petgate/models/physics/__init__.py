"""The `physics` model: a network finds the anatomy, and the scanner's physics does the correcting.

A scan goes through these steps:

- Grid: resamples the scan to 96 × 96 pixels of 5.5 mm about the patient, in slices of about 6.5 mm. A wider
  patient gets larger pixels; thicker slices stay as they are.
- First reading: a 3D U-Net sees the NAC in blended slabs of 32 whole slices. It gives the attenuation map
  with the bed, and the amount and width of the scatter. There is one U-Net for NACs with time of flight
  (TOF), and one for those without.
- Inversion: finds the activity that would have given this NAC. It simulates the scan of its estimate,
  reconstructs that as the scanner does, and puts the difference from the real NAC back: twice with TOF, six
  times without.
- Two more readings: the network also sees that activity and what it leaves unexplained, where a wrong map
  shows. It amends the map and the scatter, and the inversion is run again. The last reading also gives each
  voxel a gain, and weights for a few filtered copies of the activity.
- Detail: a finer scan is inverted once more on its own voxels, down to 2.75 × 2.75 × 3.25 mm, and what that
  adds is kept. So the result has the input's grid and resolution.

The network sees each slab in units of its own typical tissue. So the output scales with the input, and an
unusual uptake is never pulled towards the usual one.

There are two U-Nets because one for both kinds of scan lost the shoulders of a real exam.

The scanner's settings
----------------------
The inversion needs the voxel size, the iterations, subsets and filter, and the timing resolution. Each is
taken from the first of these that states it:

1. The scan's DICOM header, or that of a NIfTI that petgate wrote.
2. In a cohort, the columns `reconstruction` and `tof`. Elsewhere, a sidecar: `pet.json` beside `pet.nii.gz`.
3. The training scans, unless the scan is from another scanner. What their headers leave open is searched for
   on three of them, as the value with which the physics best explains their AC.
4. 2 iterations of 16 subsets and a 6 mm filter. The timing resolution is the maker's for common Siemens, GE
   and Philips models, and otherwise 400 ps.

Wordings such as `PSF+TOF 2i21s XYZ Gauss5.00` and `3 iterations, 24 subsets, 6.4 mm, 550 ps` are understood.
A sidecar may be that of `petgate convert`, dcm2niix or PET-BIDS.

If nothing says whether TOF was used, it is judged from the image: a guess, which can be wrong, so state it.
`--model pretrained` prints the settings that it took. Resolution modelling and penalised reconstructions are
treated as plain OSEM.

Fine-tuning
-----------
1. The network learns the image from the AC. That loss is relative to the local uptake, weighted towards
   organs, `lesions` and what lies beside a hot organ, with a steep penalty on a false or lost focus.
2. At the same time it learns the attenuation from the slices whose `ct` lies on their PET. In other slices,
   and for the scatter, it is held to what it said at the start.
3. Five numbers are then fitted on up to 30 scans: the AC's calibration over the NAC's, and how much fine
   detail the AC keeps. Given ten scans, so are the level of the lungs, as the masks or the CT outline them,
   and a sharpness and a flatness of peaks that match the lesions' SNR and CNR.

Those numbers are fitted on the validation scans as well, so `--split validation` slightly flatters a model.

Fine-tuning learns the site's bed, which misleads on any other. So the model also keeps the weights that it
started from, and uses those on a scan whose header names another scanner or the other use of TOF. Such a scan
needs `--allow-unvalidated`, unless the model passed on it.

Training holds each scan in memory at 16 bytes a voxel, and about 10 MB more. On a CPU that has bfloat16 it
learns in that; a correction is always in float32.

What limits it
--------------
The map does: on four simulated validation patients, the true map with the network's scatter gave lesions 44.6
dB. On the real exam the level rests on the scatter as much. With that exam's own CT the inversion has a
correlation of 0.989, and reads 5.5% low at 29% scatter or 4.9% high at 20%.

The shipped weights
-------------------
They had 9,950 iterations on 4,300 simulated patients, about 330 minutes of one core. `petgate pretrain`
repeats the recipe, but not bit for bit: the first 7,350 iterations, on 2,700 patients, had no time of flight
and a simulator with larger lungs.
"""
