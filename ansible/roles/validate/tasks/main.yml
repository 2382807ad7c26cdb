---
- name: Ask for the verdicts
  ansible.builtin.import_tasks: ask.yml

- name: Say how things stand
  ansible.builtin.debug:
    msg: "{{ lookup('ansible.builtin.template', 'summary.txt.j2').splitlines() }}"
  run_once: true # noqa: run-once[task]

- name: Fail each host that has a new finding, or no verdict
  ansible.builtin.assert:
    that: validate_result.hosts[inventory_hostname].passed
    fail_msg: "{{ validate_result.hosts[inventory_hostname].reasons | join('; ') }}"
    quiet: true
  when: inventory_hostname in validate_result.hosts

- name: Fail the play for the cluster as a whole
  ansible.builtin.fail:
    msg: "Not this host, but the cluster: {{ validate_result.problems | join('; ') }}"
  when: validate_result.problems | length > 0
  any_errors_fatal: true
  run_once: true # noqa: run-once[task]
