---
galaxy_info:
  author: The hpcvitals maintainers
  description: Install the scheduled run of hpcvitals as a systemd timer
  license: MIT
  min_ansible_version: "2.16"
