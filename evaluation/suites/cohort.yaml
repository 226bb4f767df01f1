# What `petgate check` expects of a cohort. `type` and `kwargs` are Great Expectations' own; the columns are
# facts that petgate measures of each scan. An error stops the pipeline; a warning does not.

- type: expect_table_row_count_to_be_between
  kwargs: {min_value: 1}
  cause: the table has no scans
  remedy: Add a row for each scan

- type: expect_column_values_to_be_between
  kwargs: {column: split_count, max_value: 1}
  cause: "this patient is in more than one split: {splits}"
  remedy: Put all of a patient's visits in one split

- type: expect_column_values_to_be_null
  kwargs: {column: copy_of_line}
  cause: its PET is a duplicate of the one on line {copy_of_line:.0f}
  remedy: Delete one of the two rows

- type: expect_column_values_to_be_between
  kwargs: {column: has_ac, min_value: 1}
  cause: the ac image is missing from the row
  remedy: Fill it in, or delete the row

- type: expect_column_values_to_be_between
  kwargs: {column: has_nac, min_value: 1}
  severity: warning
  cause: there is no nac, so attenuation models neither learn from this scan nor are scored on it
  remedy: Fill it in if there is one

- type: expect_column_values_to_be_between
  kwargs: {column: has_outline, min_value: 1}
  cause: there is neither organs nor ct to outline the body
  remedy: Give one, or move the patient to the training split

# A fault is a file that is missing or unreadable, off the corrected PET's grid, not finite, or not in SUV.
- type: expect_column_values_to_be_null
  kwargs: {column: nac_fault}
  file: nac
  cause: "{nac_fault}"
  remedy: "{nac_remedy}"

- type: expect_column_values_to_be_null
  kwargs: {column: ac_fault}
  file: ac
  cause: "{ac_fault}"
  remedy: "{ac_remedy}"

- type: expect_column_values_to_be_null
  kwargs: {column: ct_fault}
  file: ct
  cause: "{ct_fault}"
  remedy: "{ct_remedy}"

- type: expect_column_values_to_be_null
  kwargs: {column: organs_fault}
  file: organs
  cause: "{organs_fault}"
  remedy: "{organs_remedy}"

- type: expect_column_values_to_be_null
  kwargs: {column: lesions_fault}
  file: lesions
  cause: "{lesions_fault}"
  remedy: "{lesions_remedy}"

# The median of the body.
- type: expect_column_values_to_be_between
  kwargs: {column: tissue_suv, min_value: 0.1, max_value: 4}
  file: ac
  cause: typical tissue reads SUV {tissue_suv:.3g}, which is implausible
  remedy: Give SUVbw, not Bq/mL or kBq/mL, and check the dose and weight

# Measured only where the tracer is FDG or unknown.
- type: expect_column_values_to_be_between
  kwargs: {column: liver_suv, min_value: 0.8, max_value: 5}
  file: ac
  cause: the liver's mean SUV is {liver_suv:.3g}, outside 0.8 to 5
  remedy: Give SUVbw, not Bq/mL or kBq/mL, and check the dose, weight and organ mask

- type: expect_column_values_to_be_between
  kwargs: {column: nac_ac_correlation, max_value: 0.9995}
  file: nac
  cause: nac and ac are identical, but for a factor at most
  remedy: Give the series reconstructed without attenuation correction as nac

# How much more the ac favours deep tissue over the skin than the nac does. Correction gives about 2.
- type: expect_column_values_to_be_between
  kwargs: {column: deepening, min_value: 0.9}
  file: nac
  cause: "nac and ac seem swapped: deep tissue is relatively brighter in the nac"
  remedy: Swap them

# How much better the mask's edges would correlate with the PET's if it were mirrored.
- type: expect_column_values_to_be_between
  kwargs: {column: organs_mirror_gain, max_value: 0.02}
  file: organs
  cause: "the mask seems mirrored: it fits the PET better when flipped"
  remedy: Export it again with its orientation

- type: expect_column_values_to_be_between
  kwargs: {column: organs_shift_mm, max_value: 9}
  file: organs
  cause: "the mask seems shifted: it fits the PET better {organs_shift_mm:.0f} mm away"
  remedy: Use the mask of this exam, with its origin intact

# The share of the mask's edges at which the PET has one too. A well-placed mask has about 0.85.
- type: expect_column_values_to_be_between
  kwargs: {column: organs_edges_seen, min_value: 0.35}
  file: organs
  cause: "the mask seems to be of another exam: the PET shows only {organs_edges_seen:.0%} of its edges"
  remedy: Use the mask or CT of this exam

# The same, measured only where the mask's mirror image fits about as well as it does, as a stranger's would.
- type: expect_column_values_to_be_between
  kwargs: {column: vague_organs_edges_seen, min_value: 0.6}
  file: organs
  cause: "the mask seems to be of another exam: it fits the PET poorly, and no better than its mirror image"
  remedy: Use the mask or CT of this exam

# How far the right kidney lies to the right of the left one.
- type: expect_column_values_to_be_between
  kwargs: {column: kidney_sides_mm, min_value: 0}
  file: organs
  cause: the left and right kidney are swapped
  remedy: Label the patient's left kidney 5 and the right one 6

# For lesions that do not stand out from their surroundings, how many times more they would elsewhere.
- type: expect_column_values_to_be_between
  kwargs: {column: lesion_misfit, max_value: 1.35}
  file: lesions
  cause: "the mask seems mirrored or shifted: its lesions are not hot where they lie, and would be elsewhere"
  remedy: Use the mask of this exam, with its geometry intact; leave out lesions that have resolved

# Between the lungs' base in the CT and in the NAC.
- type: expect_column_values_to_be_between
  kwargs: {column: diaphragm_mm, max_value: 9, strict_max: true}
  severity: warning
  file: ct
  cause: its diaphragm is {diaphragm_mm:.0f} mm from the PET's, so the ac is wrong about the liver's dome
  remedy: To leave the scan out, write why in the column exclude, before any model is scored on it

- type: expect_column_values_to_be_null
  kwargs: {column: not_comparable}
  severity: warning
  cause: "PERCIST would not compare this visit with the first: {not_comparable}"
  remedy: Check the doses, times and weights; as it stands, its response is not assessable

- type: expect_column_values_to_be_between
  kwargs: {column: simulated_among_real, max_value: 0}
  severity: warning
  cause: this patient is simulated and others are real; a hold-out with any such counts as simulated
  remedy: Delete the simulated rows unless you mean to mix them

- type: expect_column_values_to_be_between
  kwargs: {column: order_known, min_value: 1}
  severity: warning
  cause: nothing says which of this patient's visits came first, so no change or response is given
  remedy: Fill in day
