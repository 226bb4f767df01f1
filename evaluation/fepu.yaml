# The gate for FEPU labelling. A model is promoted only if it meets every rule. For a policy of your own,
# copy this file and name the copy in params.yaml.

accuracy:                             # over regions
  min_percent: 90
  min_balanced_percent: 85            # the mean of the six classes' recalls

hidden_disease:
  max_other_called_organ_percent: 7
  max_lesions_hidden_percent: 5       # of those above the threshold, whatever step lost them

evidence:                             # also: every scan labelled, and none shared with training
  min_patients: 5
  min_regions_per_class: 10
  min_lesions: 10                     # with no lesions, none can be seen to be hidden

# Always reported. To gate on them too:
# subgroups:                          # of five patients or more
#   max_error_percent: 15             # of regions wrong, other called an organ, and lesions hidden
#   factors: [sex, bmi]               # as in subgroups.csv; otherwise all
