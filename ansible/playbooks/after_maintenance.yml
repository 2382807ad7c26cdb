---
- name: Validate the cluster after a maintenance
  hosts: all
  gather_facts: false
  tasks:
    - name: Find the nodes
      ansible.builtin.import_role:
        name: hpcvitals.health.validate
        tasks_from: nodes

    - name: Judge every node, even one that failed in an earlier play
      ansible.builtin.import_role:
        name: hpcvitals.health.validate
        rolespec_validate: false # It would cost a task for each host.
      vars:
        validate_hosts: "{{ hostvars['localhost'].validate_targets }}"
