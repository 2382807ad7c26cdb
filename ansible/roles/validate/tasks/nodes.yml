---
- name: Find the heads
  ansible.builtin.import_tasks: heads.yml

- name: Insist on a baseline's path, and on nodes to judge
  ansible.builtin.assert:
    that: [validate_baseline | length > 0, validate_nodes | length > 0]
    fail_msg: >-
      {{ 'None of the hosts is a node: see --limit and hpcvitals_nodes.' if validate_baseline
         else 'Name the baseline of this maintenance, as in -e validate_baseline=before.zip' }}
    quiet: true
  run_once: true # noqa: run-once[task]

- name: Note which hosts are nodes
  ansible.builtin.set_fact:
    validate_targets: "{{ validate_nodes }}"
  delegate_to: localhost
  delegate_facts: true
  run_once: true # noqa: run-once[task]
