# The default policy without rule 2, which refuses a very precise model for a tiny, steady bias.
# Rule 3 still bounds the difference in lesion SNR and CNR.

thresholds:
  max_abs_me_percent: 4
  min_psnr_db: 30
  psnr_cap_db: 50

lesion_tests: omitted

equivalence:
  confidence_percent: 90
  margin_percent: 10

hidden_errors:
  max_nmse_percent: 3.5
  usual_me_percent: 15
  min_usual_share_percent: 90
  max_error_percent: 30
  focus_ml: 1
  focus_suv: 1.5
  focus_factor: 2
  lesion_factor: 1.5
  lesion_suv_without_liver: 4

evidence:
  min_patients: 10
  min_patients_with_lesions: 10
  min_patients_per_voi: 5
  required_vois: [body, lung, liver, lesion]
