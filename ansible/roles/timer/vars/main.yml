---
# Ansible before 2.19 has already turned the text into a mapping.
timer_inventory: "{{ validate_inventory | from_json if validate_inventory is string else validate_inventory }}"
timer_heads: "{{ timer_inventory._meta.hostvars.values() | selectattr('hpcvitals_scheduler', 'defined') | list }}"
