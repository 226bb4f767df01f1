# The gate. A model is promoted only if it meets every rule. For a policy of your own, copy this file
# and name the copy in params.yaml: a verdict always names its policy.

thresholds:                     # rule 1, in every VOI
  max_abs_me_percent: 4
  min_psnr_db: 30
  psnr_cap_db: 50               # so that one perfect scan cannot pay for the rest

lesion_tests:                   # rule 2: paired t-tests of SNR and of CNR
  min_p: 0.05

equivalence:                    # rule 3: the interval of their differences lies within the margin
  confidence_percent: 90
  margin_percent: 10

hidden_errors:                  # rule 4
  max_nmse_percent: 3.5
  usual_me_percent: 15
  min_usual_share_percent: 90   # of the scans or lesions, in every VOI
  max_error_percent: 30         # of any lesion's SUVpeak or organ's mean, in any scan
  focus_ml: 1                   # a focus is this large, and differs by both of the next two
  focus_suv: 1.5
  focus_factor: 2
  lesion_factor: 1.5            # a 1 mL peak over PERCIST's threshold in one image only, and by this factor
  lesion_suv_without_liver: 4   # the threshold in a scan that has no liver mask

evidence:                       # rule 5
  min_patients: 10
  min_patients_with_lesions: 10
  min_patients_per_voi: 5
  required_vois: [body, lung, liver, lesion]

# Always reported. To gate on them too:
# follow_up:
#   max_change_difference_percent: 3
#   min_percist_agreement_percent: 90
# subgroups:                    # of five patients or more, in every VOI
#   max_abs_me_percent: 6
#   factors: [sex, bmi]         # as in subgroups.csv; otherwise all
