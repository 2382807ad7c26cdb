---
# Kept on localhost, so that a playbook walks the whole inventory once and not for each batch.
- name: Find the heads
  ansible.builtin.set_fact:
    validate_heads: >-
      {{ groups['all'] | map('extract', hostvars) | selectattr('hpcvitals_scheduler', 'defined')
         | map(attribute='inventory_hostname') | list }}
  when: not hostvars['localhost'].validate_heads | default([]) | length > 0
  delegate_to: localhost
  delegate_facts: true
  run_once: true # noqa: run-once[task]
