channels:
- conda-forge
dependencies:
- python=3.11.7
- pip<=23.2.1
- pip:
  - mlflow==3.19.0
  - numpy==2.4.6
  - safetensors==0.8.0
  - scipy==1.17.1
  - torch==2.13.0
name: mlflow-env
