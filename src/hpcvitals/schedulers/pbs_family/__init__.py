"""The formats that OpenPBS, PBS Professional and Torque inherited from the same ancestor."""
