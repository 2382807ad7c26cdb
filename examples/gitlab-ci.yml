# For a project that holds the inventory, with a pipeline schedule.
# The runner has hpcvitals installed, and can reach the cluster's head.
cluster-health:
  tags: [hpc]
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  resource_group: cluster-health # One at a time, since each job gets its own copy of the state.
  timeout: 9 minutes
  script:
    - /opt/hpcvitals/bin/hpcvitals run -i inventory --out out --state state/state.sqlite --mail
  allow_failure:
    exit_codes: [1] # A warning turns the pipeline orange, and not red.
  cache:
    key: hpcvitals-state
    paths: [state/]
    when: always # A run that finds a fault fails the job, and must be remembered.
  artifacts:
    when: always
    expire_in: 1 week
    paths: [out/report.html, out/results.json]
    reports:
      junit: out/junit.xml
