# `dvc repro` checks the cohort, then trains, registers and evaluates each model, then compares them.
stages:
  # DVC cannot see inside an installed package, so this hashes the code that each stage uses, with the
  # profile's settings and the policy that apply to each model. It also watches images outside data/.
  fingerprint:
    cmd: petgate fingerprint
    always_changed: true
    outs:
      - results/fingerprints: {cache: false}

  # Also hashes each model's training and hold-out scans, so that a change to one reruns only what reads it.
  check:
    cmd: petgate check data/cohort.csv --hashes
    deps:
      - data
      - evaluation/suites/cohort.yaml
      - results/fingerprints/check
    outs:
      - results/splits: {cache: false}

  # No output is in DVC's cache: `dvc pull` and `dvc checkout` fail on one whose stage has not run yet.
  train:
    foreach: ${models}
    do:
      cmd: petgate train ${item} --no-register --reuse
      deps:
        - results/splits/${item}.training
        - results/fingerprints/${item}.train
      params:
        - profile
        - seed
        - models/${item}.yaml:
      outs:
        - results/models/${item}: {cache: false}
      plots:
        - results/curves/${item}.png: {cache: false}

  # This finds the version by its hash, or creates it. `fingerprint` deletes a receipt that no longer holds.
  # Within `dvc exp run` nothing is registered, and `evaluate` scores the validation split.
  register:
    foreach: ${models}
    do:
      cmd: petgate register ${item}
      deps:
        - results/models/${item}
      outs:
        - results/receipts/${item}.json: {cache: false}

  evaluate:
    foreach: ${models}
    do:
      cmd: petgate evaluate ${item}
      deps:
        - results/receipts/${item}.json
        - results/splits/${item}.holdout
        - results/fingerprints/${item}.evaluate
      outs:
        - results/evaluations/${item}/verdict.json: {cache: false}
        - results/evaluations/${item}/metrics.csv: {cache: false}
        - results/evaluations/${item}/report.html: {cache: false}
      metrics:
        - results/evaluations/${item}/summary.json: {cache: false}

  compare:
    cmd: petgate compare --out results/comparison
    deps:
      - results/evaluations
    params:
      - models
    outs:
      - results/comparison/comparison.html: {cache: false}
      - results/comparison/comparison.csv: {cache: false}
      - results/comparison/paired_tests.csv: {cache: false}
    plots:
      - results/comparison/comparison.png: {cache: false}
