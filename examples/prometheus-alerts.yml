# What hpcvitals cannot mail about itself. Add this file to Prometheus's rule_files.
groups:
  - name: hpcvitals
    rules:
      - alert: HpcvitalsNotRunning
        expr: time() - hpcvitals_last_run_timestamp_seconds > 1800 or absent(hpcvitals_last_run_timestamp_seconds)
        for: 10m
        annotations:
          summary: hpcvitals has stopped reaching verdicts
      - alert: HpcvitalsCannotMail
        expr: hpcvitals_mail_ok == 0
        for: 20m
        annotations:
          summary: hpcvitals has news and cannot send it
