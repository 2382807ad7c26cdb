---
- name: Reload systemd
  ansible.builtin.systemd_service:
    daemon_reload: true
