# Only on request, since it trains each recipe once for every fold: dvc repro pipelines/crossval/dvc.yaml
stages:
  # The command itself knows which folds are out of date, and whether the MLflow store has their runs.
  crossval:
    foreach: ${recipes}
    do:
      wdir: ../..
      cmd: petgate crossval ${item} ${options}
      always_changed: true
      deps:
        - results/splits  # so that the cohort is checked first
      outs:
        - results/crossval/${item}/table.csv: {cache: false}
        - results/crossval/${item}/metrics.csv: {cache: false}
        - results/crossval/${item}/summary.json: {cache: false}
