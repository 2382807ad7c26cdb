---
- name: See that the update can be validated, before any node is touched
  hosts: all
  gather_facts: false
  tasks:
    - name: Find the nodes
      ansible.builtin.import_role:
        name: hpcvitals.health.validate
        tasks_from: nodes

    - name: Insist on the site's own tasks
      ansible.builtin.assert:
        that:
          - update_tasks | default('') | expanduser is file
          - resume_tasks is undefined or resume_tasks | expanduser is file
          - resume_tasks is undefined or validate_maintenance | default('') | length > 0
        fail_msg: >-
          update_tasks must name a file of tasks that update one node. So must resume_tasks, if it is given,
          and it needs validate_maintenance.
        quiet: true
      run_once: true # noqa: run-once[task]

    - name: Try hpcvitals with the baseline
      ansible.builtin.import_role:
        name: hpcvitals.health.validate
        tasks_from: ask
      vars:
        validate_hosts: "{{ hostvars['localhost'].validate_targets }}"
        validate_at_once: true

    - name: Do not start on a cluster that is in trouble
      ansible.builtin.fail:
        msg: "No node was touched: {{ validate_result.problems | join('; ') }}"
      when: validate_result.problems | length > 0
      run_once: true # noqa: run-once[task]

- name: Update the nodes, a batch at a time
  hosts: "{{ hostvars['localhost'].validate_targets | default('all') }}"
  serial: "{{ update_serial | default(1) }}"
  gather_facts: false
  tasks:
    # Not end_play, which would make the exit code 0.
    - name: Leave alone every batch after a bad one
      ansible.builtin.meta: end_batch
      when: hostvars['localhost'].update_stopped | default(false)

    - name: Note the batch, since Ansible forgets the hosts that fail
      ansible.builtin.set_fact:
        update_batch: "{{ ansible_play_batch }}"
        update_remaining: "{{ ansible_play_hosts | length }}"
      run_once: true # noqa: run-once[task]

    - name: Update
      ansible.builtin.include_tasks: "{{ update_tasks | expanduser | realpath }}"

    - name: Validate
      ansible.builtin.import_role:
        name: hpcvitals.health.validate
        rolespec_validate: false # It would cost a task for each host.
      vars:
        validate_hosts: "{{ update_batch }}"

    # Or the update would go on until every node is out of service.
    - name: Fail a node that cannot be resumed, unless its fault is an old one
      ansible.builtin.fail:
        msg: "not fit to resume: {{ verdict.held_back }}"
      vars:
        verdict: "{{ validate_result.hosts[inventory_hostname] }}"
      when:
        - resume_tasks is defined and verdict.held_back is not none
        - "verdict.held_back is not search(' in the baseline: |, (known|waived)]$')"

    - name: Resume
      ansible.builtin.include_tasks: "{{ resume_tasks | expanduser | realpath }}"
      when: resume_tasks is defined and validate_result.hosts[inventory_hostname].fit_to_resume

    # max_fail_percentage does not count a host that is unreachable, such as one that never came back.
    - name: Stop at a bad batch
      when: ansible_play_hosts | length < update_remaining | int
      block:
        - name: Say why the update stops
          ansible.builtin.debug:
            msg: "No further batch is touched, because of {{ update_batch | difference(ansible_play_hosts) | join(', ') }}"
          run_once: true # noqa: run-once[task]

        - name: End the update
          ansible.builtin.set_fact:
            update_stopped: true
          delegate_to: localhost
          delegate_facts: true
          run_once: true # noqa: run-once[task]
