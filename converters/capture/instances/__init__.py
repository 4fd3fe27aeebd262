"""instances.json, in which `label` keeps the instances of one sequence for `convert`."""
