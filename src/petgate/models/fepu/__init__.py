"""Labelling of FDG excretion and physiological uptake (FEPU), after Bi et al. 2014."""
