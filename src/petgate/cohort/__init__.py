"""The table of scans, and the checks that it must pass.

`check` refuses a cohort for these errors, each given with how it is found. The limits are those of
`evaluation/suites/cohort.yaml`.

- An empty table, a bad cell, a patient in two splits (`007` and `7` count as one), a visit listed twice: the
  table.
- A missing or unreadable file, grids that differ, an unknown organ label, a model's output given as a scan:
  reading every image.
- Non-finite or implausible SUV, as when Bq/mL is given: a maximum over 2,000, a body median outside 0.1 to 4
  (in a scan of the head, the flesh's), or an FDG liver mean outside 0.8 to 5.
- NAC and AC identical: a correlation over 0.9995.
- NAC and AC swapped: their headers; or deep tissue is relatively brighter in the NAC.
- Organs mirrored, or shifted by over 9 mm: the mask's edges fit the PET's better elsewhere, on both sides.
- Organs or CT of another exam: the PET shows under 35% of the mask's edges; or under 60%, and the mask's
  mirror image fits about as well.
- Lesions mirrored or shifted: they do not stand out where they lie, and would lie on foci of SUV 3 or more
  elsewhere, outside the organs that are hot in health.
- Another tool's organ numbers: the anatomy does not fit them.
- Kidneys swapped: the left one lies to the right.
- A duplicate scan: its content.

These are only warnings: a row without a NAC; visits whose order is unknown; simulated patients among real
ones; a CT that is off at the diaphragm; and a visit that PERCIST would not compare with the first.

The checks cannot see an image and its masks that are all mirrored alike, or a lesion mask that is off by less
than the lesions' radius.

A lesion map is binary if its one value is 255, or is 1 in several parts, or if none of the patient's maps
holds two values. It is then split into its connected parts.

A copy of a training image is recognised if it shares at least 24 slices and a third of the shorter scan, also
after resampling within slices, but not between them.
"""
