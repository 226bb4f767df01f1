# How large the job is: a file of pipelines/.
profile: demo
# Seeds training, and the cohort that `petgate simulate` makes.
seed: 0
# What `dvc repro` trains: files of models/.
models: [cyclegan, unet, gan, physics, fepu]
# What the gate demands: a file of evaluation/ for each task.
policies:
  attenuation: default
  fepu: fepu
# FEPU's atlases are patients' images. To register them in a shared store, give its address here too.
# registry: https://mlflow.example.org
