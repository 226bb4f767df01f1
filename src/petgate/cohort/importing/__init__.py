"""From a PACS export or a table of files to pseudonymous rows of the cohort.

Exams, visits and splits
------------------------
- A patient is a patient ID. One ID with two unrelated names or two birth dates is refused. IDs that differ
  only in leading zeros, punctuation or case, with one name and birth date, are one patient.
- Two patients who may be one person share a split, and `import` says so: like IDs with nothing that tells
  them apart, or unlike IDs with one name and birth date.
- An exam is one PET acquisition. Its NAC must be on the AC's grid. Its CT is the one in the same frame of
  reference that covers most of the PET.
- An exam with no AC is left out. One with no NAC is kept, but attenuation correction does not use it.
- Visits are numbered by date, and `day` counts from the patient's first exam. An earlier exam that arrives
  later renumbers that patient's visits.
- New patients fill the splits towards 60% train, 30% hold-out and 10% validation. Nobody is moved later.
- What you change stays. A later import keeps each mask that you have edited or added, each cell that you have
  typed and each row that you have deleted, and says so. For the source's mask instead, delete yours.
- An exam's AC is never replaced. To replace it, delete the exam's folder and import again.

Several reconstructions
-----------------------
Series of one study are one acquisition if they begin within 2 minutes of each other, or one begins while the
other is being acquired. Their frames of reference may differ. In a tree, series of two studies are one
acquisition if they begin on one date in the same second. This holds across imports, so a reconstruction that
arrives later does not become a visit.

Reconstructions differ in SUV. Unless only one has an NAC on its grid, or only one is not marked as derived,
the exam is refused until you choose:

    `--prefer`    Takes
    `"PET WB"`    The series with exactly that description, even beside `PET WB EARL`
    `EARL`        The series whose description holds that text
    `"series 4"`  The series with that number, for two of one description

Case, spacing and underscores count only between two descriptions that differ in nothing else. Whole
descriptions and numbers are tried first, then parts, each in the order given. The same texts choose among
NACs and CTs. A CT or mask in another reconstruction's frame of reference is used only if that reconstruction
has the chosen one's grid.

A CSV as the source
-------------------
NIfTI PET must be in SUVbw. For a DICOM folder, `weight_kg`, `height_cm` and `dose_mbq` supply what the header
lacks; a weight or dose over 2% from the header's is refused. The column settles a series whose tags are
unclear about its correction. Visits are ordered by `day`, or else by a date or number in `visit`, or else by
the DICOM dates. Where none of these tells, they are called `a`, `b` and so on, and get no response until you
fill in `day`. A row that names DICOM can add masks to an exam that came from a tree.

Lesions, names and PET-BIDS
---------------------------
Numbered lesion maps keep their numbers. Binary ones are split into connected parts. Those parts, and named
structures, get one number at all visits, by their place. Named structures that mostly overlap count as one
lesion. An evaluation follows lesions by place whatever their numbers are.

The names of series and structures are printed with the patient's name, long numbers and dates starred out. An
age over 89 is written as 90.

PET-BIDS becomes SUV by its sidecars, which may be inherited: `Units`, `InjectedRadioactivity` and its units,
`TracerRadionuclide`, `InjectionStart` and `ImageDecayCorrectionTime`. The weight in kg is the column `weight`
of `participants.tsv` or of the subject's sessions. An exam that lacks one of these is refused, unless it is
in `g/mL`.
"""
