---
- name: Find the heads
  ansible.builtin.import_tasks: heads.yml

# hostvars has none of the play's own variables.
- name: Take each host's hpcvitals variables
  ansible.builtin.set_fact:
    validate_own: "{{ dict(validate_names | zip(query('ansible.builtin.vars', *validate_names))) }}"
  vars:
    validate_names: "{{ query('ansible.builtin.varnames', '(?i)^hpcvitals_') }}"

- name: Put the play's inventory in a form that hpcvitals reads
  ansible.builtin.set_fact:
    validate_inventory: "{{ lookup('ansible.builtin.template', 'inventory.json.j2') }}"
  run_once: true # noqa: run-once[task]
