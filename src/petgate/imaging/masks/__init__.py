"""Organ and lesion masks from any tool, on the grid of a PET.

A PET voxel belongs to a structure if most of it is inside; for contours, if its centre is. A lesion too small
for that keeps one voxel. If the masks have no body, it is outlined on the CT, and on the PET wherever there
is no CT. An organ label map is read by the table that TotalSegmentator puts in its header, or by
`organ_labels`, or else by petgate's own numbers. Contours and frames are read so:

- A contour inside another, or a keyhole. It is a hole. A voxel whose centre is on a path is inside.
- Contours that cross. They are joined, unless they are `CLOSEDPLANAR_XOR`.
- A contour stored twice, from any point and in either direction. It counts once. For XOR contours it is
  refused.
- Coordinates rounded, up to whole millimetres. They are put back on their slices.
- Three or more contours that regularly skip slices, up to 20 mm apart. The slices between are interpolated,
  and `import` says so.
- One empty slice between like outlines, if they are ten times as wide, or it recurs, or one is a lone
  contour. It is interpolated too.
- Other empty slices beside a part that is several slices thick, or more of them than the contours are wide.
  They stay empty.
- Lone contours that are close together without such a rhythm, or wide ones over 20 mm apart. Refused: they
  may be one solid or several.
- A SEG without Spacing Between Slices. The spacing is that of the image with its pixel size or slice
  thickness, or else of neighbouring frames, or else Slice Thickness. With none of these it is refused.

Export the series that a mask was drawn on with it. Without that series the mask is placed by its coordinates,
if a PET of the same study or day shares its frame of reference. Otherwise it is skipped, and `import` says
what kind of series is missing.
"""
