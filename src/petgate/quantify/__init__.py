"""Metrics, SUVpeak and PERCIST, as functions of arrays.

Automatic VOIs
--------------
- Body: the CT's outline without the bed, completed from the PET.
- Lung: large enclosed spaces under −350 HU, less the airway.
- Liver: soft tissue under the right lung, within 0.72 to 1.35 of its own uptake, in which a ball of 28 mm
  fits. Most of the left lobe is left out.
- Heart: the thickest soft tissue between the lungs, whatever its uptake.
- Kidney: the warmest upright lump near a kidney's usual place beside the spine.
- Brain: what is over 1.4 times the liver, 9 cm or more above the lungs.
- Lesions: foci whose SUVpeak reaches PERCIST's threshold, each within 41% of its SUVmax; one of under 10
  voxels is widened by a voxel. Left out are the brain, the left ventricle, the kidneys, the bladder, tubes,
  and what the scan's end cuts.

The lungs are the landmark, so a scan without them has only a body. All uptake above the threshold is taken
out of the lung and the liver, with 6 mm around it. A brain gets a VOI only if 100 mL of it is in view.

The diaphragm
-------------
In 12 simulated chests, half of them with time of flight, CTs that were moved by up to 20 mm either way were
measured within 4 mm in all 84 trials. 35 matched scans read 1 mm at most. These are the scans that the method
was set on, and they do not breathe. `acrin-042` reads 9 mm, and so is just flagged.

Following lesions
-----------------
1. A lesion is a connected part of the mask, so two that touch count as one.
2. The two reference images are aligned as wholes, whatever the couch position and scan length, and then
   around each lesion, by up to 48 mm. The lesions' own uptake is left out of both steps.
3. Lesions are paired one to one, within 20 mm plus the larger one's radius.
4. One that is left over, and whose centre lies within 10 mm of a lesion of the other visit, is a piece of
   that one. So a tumour may break up or merge with a neighbour.
5. Any other lesion is new or has gone, provided that the other scan shows its place. It does not if the place
   is beyond its ends, or if the body's outline there differs, as for an arm that was raised.

A new lesion that appears within reach of one that has gone is taken to be that one. `changes.csv` names a
lesion by its number in the earlier mask.

PERCIST
-------
SUL is by Janmahasatian's formula. The liver reference is a 3 cm sphere where the liver's mask is thickest.
The first of these categories that applies decides.

- Not assessable: the visits' order is unknown, or they are not comparable; or a scan lacks a lesion map, a
  liver, a prediction, sex, weight or height; or the baseline's hottest SULpeak is under 1.5 × liver mean + 2
  SD.
- Progression: a new lesion reaches the liver's mean, or stands out.
- Not assessable: a lesion lies where the other scan does not show the body.
- Progression: the hottest SULpeak is up 30% and 0.8; or total lesion glycolysis (above liver mean + 2 SD) is
  up 75% with no fall in SULpeak.
- Complete response: every lesion is under the liver's mean, and either does not stand out or is no hotter
  than the blood pool.
- Partial response: the hottest SULpeak is down 30% and 0.8, and no lesion's is up by more than 30%.
- Stable: otherwise.

The hottest lesion need not be the same one at both visits. Two scans are comparable if all of these hold. An
empty cell of the cohort is not held against them.

- Liver SUL: within 20% of the larger value, and within 0.3.
- Uptake time: 50 to 70 minutes at baseline; at follow-up at least 50, and within 15 of the baseline's.
- Dose: within 20% of the baseline's.
- Tracer: FDG.
- Scanner, reconstruction, time of flight: the same.

PERCIST leaves two things to a reader's eye, for which petgate needs numbers. A lesion stands out if its mean
is 1.25 times its margin's. The blood pool is taken as the liver's mean over 1.4, since no mask outlines the
aorta; for that reason too, a patient with no healthy liver is not assessable. A lesion's size is not judged,
except through glycolysis. Both images are read within the same masks, so a focus that a model invents is left
to the gate's rule 4.

Where neither image gives a category, the visit is no evidence for the gate's follow-up rule. A category from
only one image is a disagreement.
"""
