"""Paired scans from the public collections of the NCI Imaging Data Commons (IDC).

The collections, in IDC's release 25:

    Collection                Patients  Paired exams  With a CT  With masks  GB
    `acrin_nsclc_fdg_pet`     182       327           281        268         47
    `nsclc_radiogenomics`     127       127           124        121         23
    `rider_lung_pet_ct`       42        52            40         39          7
    `anti_pd_1_lung`          29        36            36         35          7
    `tcga_luad`, `tcga_lusc`  18, 10    20, 10        19, 10     17, 10      3, 2

About 90 further studies have their NAC on another grid than their AC, and are left out. Two studies of one
day, such as a whole body and a delayed chest, are two visits. A series must have as many files as the index
says, and each file its size and MD5. A study's series are chosen so:

- NAC and AC: the study's longest pair of 60 slices or more, with as many slices and the same matrix. Of
  several ACs, the one named most like the NAC, and then numbered nearest to it.
- Never: projections, reformats, gated, transmission and registered series; legs and heads.
- CT: the one with most nearly as many slices as the PET. Lung kernels, breath-holds and cine series come
  last.
- Masks: the SEG of FDG-avid tumour.
"""
