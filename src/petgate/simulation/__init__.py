"""Simulated PET/CT exams: a random anatomy, imaged through a model of the scanner's physics.

One seed is one patient, on any scanner. The field of view must be 520 mm or more. Results on simulated
patients are no evidence about real ones.

The patient
-----------
- By patient: sex, height, frame, fat; arms up or down; the length of neck and waist; how full the chest is;
  the size and place of organs; a smooth deformation of the whole body; tissue texture; lung and bone density;
  the bed; a scan that starts at the top of the head, cuts through the brain or starts in the neck, and ends
  at the iliac crest (12%), the thigh or the knee (15%). Weight is the body's volume times its density.
- By visit: position, roll and a small deformation; dose and uptake time; uptake of each tissue; the
  myocardium (cold, hot or patchy); bowel loops, their hot spots and gas; uptake in the gullet and the
  stomach; filling of the stomach, each calyx, the renal pelvis, ureters and bladder; brown fat in the neck,
  beside the spine, and around heart and kidneys. Visits are 6 to 14 weeks apart and comparable by PERCIST.
- Chest: 15% of patients have a lung mass of 50 to 90 mm; 12% a collapsed segment, which keeps the lung's
  label; 12% a pleural effusion, which does not; and 10% a dome of the diaphragm that is raised by 25 to 50
  mm. These shares are chosen, not measured.
- Lesions: 3 to 8, of about 10 to 100 mm, irregular and uneven, some necrotic. They lie in lung, liver, bone,
  muscle, mediastinum and the node stations from neck to groin, and against heart, kidney and bladder. They
  grow, shrink, vanish and appear; lesion 1 lasts through every visit and has at least 2 voxels.

Besides the labelled organs there are skin, fat, muscle, spine, ribs, pelvis, limb bones, skull, airways,
great vessels, gullet, spleen, pancreas and the glands of the neck. Under a lesion the organ mask keeps the
host's label. A scan may hold a sliver of brain or none, and no bladder. On a coarse grid a small lesion is
one voxel.

The scanner
-----------
The settings are the fields of `tomography.scanner.Scanner`, which a profile gives as `simulation.scanner`.

- Resolution: Gaussian blur.
- Attenuation: bilinear in HU: water 0.0096/mm, lung at −750 HU 0.0024, bone at 500 HU 0.012.
- Projection: parallel beams in each slice, Joseph's method, one sparse matrix for all slices.
- Time of flight: A Gaussian of 0.15 mm a ps along each line, in bins of 0.6 of that width. A protocol may
  keep it for the AC.
- Scatter: the attenuated sinogram, smeared; along the line half as far as across it. Its share rises with
  each slice's water-equivalent diameter, from 200 to 380 mm.
- Randoms: uniform.
- Noise: Poisson. Counts follow from dose, decay, weight and attenuation, whatever the grid.
- Reconstruction: OSEM. A subset has at least 6 views. AC models attenuation, scatter and randoms; NAC only
  randoms.
- Post-filter: Gaussian.

The `paper` profile has the protocol of Dong et al.: 3 × 24 subsets, and 550 ps for the AC only.

Patients for pretraining
------------------------
Each is a scan of about 21 cm, and the scanner changes every four patients; `pretraining.py` has the ranges.
They include deeper bodies and denser beds than a cohort's because the real exam `acrin-042` has them, and a
network trained without them lost much of its lung.

What is not modelled
--------------------
- Breathing, heartbeat, and any mismatch between CT and PET. AC is corrected with the true attenuation and the
  true mean scatter, so it is a cleaner reference than a real one.
- Oblique lines of response, dead time, detector gaps and the overlap of bed positions.
- Metal, contrast agent, truncated arms, children, tracers other than FDG, and disease other than tumours and
  what the chest has above.
- True organ shapes: organs are deformed geometric solids, and vary less than real ones.
"""
