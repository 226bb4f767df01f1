"""The workspace, and the jobs that its pipeline runs.

`hashing.of_code` hashes a module and all that it imports from petgate, less comments, docstrings and layout.
So an edit retrains only the models, and makes stale only the verdicts, whose code it touches.

Cross-validation
----------------
With `--folds`, the seed deals out the patients, so the recipes of one task get the same folds. Every fold
uses the validation split, which is never tested. A fold's model is the one that `petgate train` would make on
one thread, were the fold's patients deleted from the cohort. On one kind of CPU the figures are the same to
the byte wherever the folds ran; training on a GPU is not exactly repeatable.

Workers
-------
The piece of a worker that dies goes to another; after four such deaths the command gives up. The clusters
that petgate starts serve no dashboard, and admit only the holders of a certificate made for that run. SLURM
jobs are submitted while there is work, and a fold whose job runs out of time goes on from its checkpoint in
another.
"""
