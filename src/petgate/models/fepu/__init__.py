"""Labelling of FDG excretion and physiological uptake (FEPU), after Bi et al. 2014.

1. CT. It is resampled to the PET's grid. Thresholds give the body, which leaves the bed out, and the lungs.
2. Liver. Five atlases slide along the scan, near the lungs if there is a CT. Each is fitted to the trunk and
   then to the liver, by a shift and three scales, on the correlation of PET and CT. Their majority is the
   liver. The 3 cm sphere goes where the right lobe is deep and even.
3. Threshold. 1.5 × mean + 2 SD of the sphere. The liver counts as diseased if no part of it is even within
   20%, if 30% of it is half again as hot as its median, or if it is over 5 times the body's median and 2.5
   times the blood (without a CT, over SUV 3.5). Then it is 2 × mean + 2 SD of a cylinder 1 cm wide and 2 cm
   long in the descending aorta.
4. Regions. Connected voxels above the threshold are split at valleys, at shoulders and at waists. Voxels over
   150 HU become `bone`. A spot under 0.3 mL is dropped if it lies in warm tissue or fades with slight
   smoothing.
5. Features, on PET and on CT. RSS: mean, SD, skewness, kurtosis and position, with size, shape and
   surroundings. HOG: cells of 8 pixels of 4.07 mm and 9 orientations, as a bag of 1,500 words.
6. Labels. An RBF SVM for each kind of feature and each source (PET, CT, PET-CT). A source's score is the
   weighted sum over kinds; the label is the highest score after weighting by source and label. Four folds by
   patient, inside the training set, choose C, gamma, the probabilities' calibration and all weights. MLflow's
   run records the choices.
7. Anatomy. These go back to `other`, as doubtful: a second bladder; a heart that is a solid ball over 4 cm
   wide; a piece of kidney that lies further from the rest than a kidney is long; and brain that is small and
   not cut by the scan's top, does not reach the back of the head, or lies in front of the cerebellum and
   below it. What joins the bladder with no dip, and holds urine as strong within 30%, is bladder.

Training
--------
The settings are in `models/fepu.yaml`. Training needs `ac` with `regions` or `organs`, in two patients or
more, and at least one `organs` mask with the whole liver. A region's true label is the one with most of its
uptake; a voxel of `lesions` is always `other`.

A model is 6 MB of JSON and safetensors, and one seed gives the same bytes. Its atlases are images of training
patients: the trunk up to the top of the lungs, at 8 mm, without a face or a header. Treat a model trained on
patients as patient data.

The shipped model was trained on 30 simulated patients.

Departures from the paper
-------------------------
- Touching uptake is split before it is labelled. Otherwise about one simulated lesion in seven shares a
  region with an organ, and vanishes into it. An organ is therefore several regions, and the counts are not
  comparable with the paper's.
- Bone stays in the output. The paper discards it, and bone metastases with it.
- A doubtful organ stays `other`. It costs about a point of accuracy, and hides fewer lesions.
- Position is in the atlases' frame. A share of the image moves with the length of the scan.
- Uptake is relative to the liver's. It needs no height or sex. SUL is SUVbw times a constant, so the
  threshold selects the same voxels.
- Atlases match PET as well as CT, without deforming. It works with no CT, and cannot fold on a scan unlike
  the atlas.
- RSS includes size, shape and surroundings. They tell a calyx inside a kidney from a node beside it.
- Each training scan is used twice more: at other thresholds, once without its CT, with uneven uptake, added
  lesions and shifted positions. A few dozen patients show too little of these.
- Probabilities come from a logistic fit on left-out patients. libsvm's own calibration mixes one patient's
  regions across folds.

On the demo cohort, cross-validation gives HOG a weight of 0 in every source.

Limits
------
A CT that covers under 75% of the patient in the PET, is mirrored, or fits over 20 mm away is bad input; a
smaller misalignment is not detected. The rules for the mouth and the caecum were tested on blocks alone. On
PET alone, a lesion that joins the base of the brain can be labelled as brain. A bone lesion that merges with
the brain's blur shares its fate, in or out of the totals.

Results on simulated patients
-----------------------------
On the demo's hold-out, in per cent. The paper's accuracies are on its own patients. Only the first row leaves
doubtful regions as `other`, which is why a single source can score above it.

                                            Accuracy  Balanced  Heart recall  Two-fold  The paper
    The model                               97.1      95.5      86.6          87.7      90.55
    PET alone                               96.4      95.3      87.6          87.8      87.26
    CT alone                                97.5      97.3      92.8          88.8      85.89
    PET-CT alone                            98.1      97.6      93.8          89.9      88.36
    Only position, as a share of the image  75.7      74.1      51.5          69.5
    Only position, in the atlases' frame    89.8      93.3      90.7          87.5

`benchmarks/fepu.py` tries 95 fresh patients on four simulated scanners: 96.9 to 98.8% of regions
are right with a CT, and 96.0 to 97.4% without; 9 of 440 lesions are hidden with a CT. Those figures are of a
model and patients without time of flight, measured anatomy or diseases of the chest, and may be better than
today's.
"""
