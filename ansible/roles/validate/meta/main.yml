---
galaxy_info:
  author: The hpcvitals maintainers
  description: Fail each host of the batch that has a new finding
  license: MIT
  min_ansible_version: "2.16"
