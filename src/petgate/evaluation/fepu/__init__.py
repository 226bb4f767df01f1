"""What FEPU labelling gives the harness: its scores, its rules and its figures.

A lesion counts if one of its voxels is above the model's threshold, or its SUVpeak is above the threshold
that the cohort's own liver mask gives. A challenger is worse than the champion if its patients have
significantly more wrong regions, `other` called an organ, or hidden lesions. The paper's two-fold protocol
fits a new classifier to half of the evaluated patients and tests it on the rest; it uses the first 43 scans,
as many as the paper had, and has no part in a verdict.
"""
