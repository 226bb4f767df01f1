"""DICOM in and out: series, their geometry, SUV, structures and derived images.

SUV
---
SUVbw = activity (Bq/mL) × weight (g) / dose (Bq), with the dose decayed to the moment that the image is
corrected to. Each slice has its own rescale slope and intercept.

By the tag Units:

- `BQML`: activity.
- `GML`: SUV of type `BW`, `LBM` (James with 120), `LBMJAMES128`, `LBMJANMA` or `IBW`, taken back to body
  weight. Sex `O` uses the mean of both formulas.
- `CM2ML`: SUV by Du Bois' surface area, taken back to body weight.
- `CNTS` with a Philips factor: activity by (7053,1009), or SUVbw by (7053,1000), which needs no weight, dose
  or time. Where both can be worked out they must agree to 2%, and no option picks between them.
- `PROPCNTS`, `PROPCPS`, `CNTS`, `CPS`: only if not corrected for attenuation: scaled as if Bq/mL. Without
  `DCAL` it is marked as uncalibrated.

The values that are accepted:

- Weight: 2 to 400 kg, written in kg or g.
- Height: 40 to 260 cm, written in m or cm.
- Dose: 3 to 3,000 MBq, written in Bq, or in MBq if above 30 (a smaller number may be mCi). One injection
  only.
- Half-life: from a minute, written in seconds. That of fluorine-18 or gallium-68 in minutes is refused.
- From injection to scan start: half a minute to six half-lives; for none, see below.
- The result: an SUVmax of at most 2,000; at most three times the dose in the image; most of the activity at
  an SUV of 0.02 or more.

The limits on the result catch a slip such as kBq for Bq, also with `--units sul` or `bqml`. They do not apply
to an uncorrected image, whose scale is arbitrary.

Lean body mass is Janmahasatian's by default, because James' falls with weight in obese patients.

Decay
-----
By the tag Decay Correction, the dose is decayed to:

- `ADMIN`: the injection, so not at all. Refused if The Decay Factor is for the scan's start; or there is
  neither `DECY` nor a factor.
- `NONE`: each frame's mean decay time. Refused if `DECY` or a Decay Factor says that it was corrected after
  all.
- `START`: the scan's start. Refused if The Decay Factor is for another moment, by over 1.5%; or there is
  neither `DECY` nor a factor, and that matters by over 1.5%; or the series time or Frame Reference Time
  speaks for an earlier start, and no factor decides.

The scan's start is the first credible one of:

1. Decay Correction DateTime, in an enhanced image.
2. GE's (0009,100D) or Siemens' (0071,1022) private time.
3. The series time, if the acquisition times, frame times or Decay Factor bear it out.
4. Acquisition time + mean decay time − Frame Reference Time, which takes each frame's duration. GE counts
   that time to a frame's start, so its series add no mean decay time.

`--uptake-min` and `--injection-time` replace the injection time only, so they lift none of these refusals.
The exception is `--uptake-min 0` for `START`: then no dose has decayed, whichever start is meant.

A scan may begin with the injection, or up to 5 minutes (and one half-life) before it, if the image is a late
frame of it, or its series type is `DYNAMIC`, or the nuclide is rubidium-82 or oxygen-15. A frame is late
after 3.5% of decay, which is 5.5 minutes of fluorine-18. In any other series an uptake of zero is more often
an injection time that was never entered, so it takes `--uptake-min 0`.

The uptake time in the sidecar and in `cohort.csv` runs to the image's own first frame. For a late frame,
`--uptake-min` may be counted to the scan or to the frame. It is accepted where only one of the two is
possible or fits the header; otherwise the refusal asks for `--injection-time`.

Clocks
------
Times are compared by the clock, so midnight and shifted dates do no harm. A nuclide with a half-life of 4
hours or more needs dates that agree. The scan's zone comes from Acquisition DateTime or Timezone Offset From
UTC.

- The injection has an offset from UTC, and the scan's zone is known. Converted.
- Start Time and Start DateTime differ by the zone's offset. The local one is taken.
- They differ otherwise, and one is after the scan or over six half-lives before it. The other is taken.
- They differ, and both are possible. Refused.
- The injection is marked UTC, the scan's zone is unknown, and an hour less of uptake is possible too: from 90
  minutes for a static FDG scan, or else from 55. Refused.
- The injection's Stop Time, GE's private injection time, or the clock of Acquisition DateTime is whole hours
  off. Refused.

A refusal gives the uptake time by each reading. An injection time in UTC that nothing in the header marks or
contradicts cannot be seen.

Enhanced PET
------------
Enhanced and Legacy Converted Enhanced PET and CT are read frame by frame, under the same rules as classic
slices. A concatenation's files are joined.

- Real World Value Mapping: the unit, slope and intercept of the stored values. Without one, Rescale Type must
  name the unit. Mappings to both Bq/mL and SUVbw must agree to 2%.
- Radionuclide Total Dose: MBq, as the standard has it, or Bq from 100,000.
- Decay Corrected `YES`: corrected to Decay Correction DateTime.
- Decay Corrected `NO`: each frame at its Frame Reference DateTime, or else at its mean decay time.

A mapping that is a table or in pieces is refused. So is one with a slope of 1 beside another rescale slope,
since its writer may have meant the rescaled values.

Corrected or not
----------------
GE lists `ATTN` on uncorrected images too. A series is corrected if it has `ATTN` and nothing speaks against
that. It is uncorrected if it lacks `ATTN`, or if it has neither `SCAT` nor a correction method and is in
proportional counts or described as NAC. Where the tags and the description conflict it is neither, and
`import` skips it.

Geometry and formats
--------------------
Order and spacing come from the slices' positions. Feet-first, prone, oblique and gantry-tilted series keep
their true place in the patient. Positions may be rounded by 0.1 mm; a gap or an uneven step is refused.
Slices missing at an end are reported by `convert` and `import`.

- Read: uncompressed, deflated, RLE, lossless JPEG, JPEG-LS and JPEG 2000; files without an extension or
  preamble; one time frame of a dynamic series.
- Refused by name: several time frames in one series; gated series; PET that has been through lossy
  compression.
- Limits: 600 million voxels a volume (a 512×512×2,200 CT fits); 4,096 pixels a side; 10,000 frames and 2 GB a
  file, or 256 MB inflated; a million files a folder.

A derived series is classic PET, to 1/65,000 of each slice's maximum. `import` never takes one for a
reference.

The 58 entries of IBSI's list are also tested as synthetic objects, built from its descriptions
(`test_ibsi.py`): all 43 with values are within 0.002 in every voxel, and all 15 error objects are refused.
"""

import logging

# These libraries log header values, which may name a patient.
for _library in ("pydicom", "highdicom"):
    logging.getLogger(_library).propagate = False
    logging.getLogger(_library).addHandler(logging.NullHandler())
