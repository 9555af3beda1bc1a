- id: cpatch-check
  name: cpatch check
  description: Build and test the commit that is being pushed, against its base.
  entry: cpatch check --allow-empty
  language: rust
  stages: [pre-push]
  pass_filenames: false
  always_run: true
  verbose: true
