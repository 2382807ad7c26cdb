---
- name: Choose the host for the timer
  hosts: all
  gather_facts: false
  tasks:
    - name: Insist on one host of the inventory
      ansible.builtin.assert:
        that: timer_host | default('') in ansible_play_hosts + ['localhost']
        fail_msg: Name the inventory host that is to run the timer, as in -e timer_host=head1
        quiet: true
      run_once: true # noqa: run-once[task]

- name: Install the scheduled run
  hosts: "{{ timer_host | default('localhost') }}"
  gather_facts: false
  become: true
  roles:
    - hpcvitals.health.timer
