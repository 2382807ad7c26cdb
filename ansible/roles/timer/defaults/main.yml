---
timer_name: hpcvitals
timer_on_calendar: "*:0/10"
timer_time_limit: 9min
timer_user: root
timer_executable: hpcvitals
timer_mail: true
timer_probe: false
timer_keep: 144
timer_arguments: []
timer_config_dir: /etc/{{ timer_name }}
timer_data_dir: /var/lib/{{ timer_name }}
timer_unit_dir: /etc/systemd/system
timer_checks: []
