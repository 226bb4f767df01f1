"""Everything that talks to MLflow: runs, versions, promotion and history.

Each task is a registered model, and its `champion` alias is what gets served. The history, not a tag, says
which verdict and which files count. A version's number is never given again, and the same files are one
version, also when two workspaces register them at once. Downloads are not cached: each use checks the files'
hash against the history.

Promoting at once
-----------------
There is no lock to be left behind. A promotion, a rollback or a verdict counts only if it becomes the very
next entry of the history, which the database grants to one writer.

- Two promotions: the second is judged again, against the first as the champion.
- Two rollbacks: the second is refused, so that they do not go back two steps.
- A move that is killed or stalls before it sets the alias: the next writer waits 5 s, records it as
  `interrupted`, and goes on. If it wakes, it leaves the alias on the true champion and is judged again.
- The same, after it set the alias: it counts as done.

MLflow cannot make a write of an alias conditional. So an interrupted move that wakes sets the alias for a
moment before it puts it back, and could be killed just then. While the alias and the history disagree,
petgate applies no champion; `petgate rollback TASK` mends it. Nothing depends on the machines' clocks.

What MLflow's UI shows
----------------------
- Run: named as `unet v2`. The recipe's params, the training and hold-out datasets, and tags `cohort_md5` (as
  in `data.dvc`), `training_sha256`, `holdout_sha256` and `code_version`.
- Metrics: the latest evaluation's, such as `liver_me`, under the same keys for every model of a task; NaN
  where one could not be had. The training curves (`loss_*`, `validation_*`) are each recipe's own.
- Artifacts: `model/`; `training.png`; the latest evaluation's `report.html` and `figures/`; and
  `evaluations/<hash>/` with every evaluation's files.
- Version: a model card: the verdict and why, the data, whether it was pretrained, scores and failed checks.
  Tags `recipe`, `sha256`, `verdict` and `policy`.

In all of these, patients and visits are numbered instead of named, and there is no picture of a real scan.
Each evaluation rewrites the card, so keep your own notes in a tag.
"""
