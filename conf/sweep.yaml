# Hydra's settings for launching the jobs of a sweep. tfrecipes owns the output and the terminal.
defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

job: 0

hydra:
  output_subdir: null
  job:
    chdir: false
