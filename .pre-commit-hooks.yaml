- id: mj-doctor
  name: mj doctor
  description: Check an mj config. If it is not at the top of the repository, set `args` to `[-c, DIR]`.
  entry: mj doctor --ci
  args: [-c, .]
  language: python
  pass_filenames: false
  always_run: true
