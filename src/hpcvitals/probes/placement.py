from hpcvitals.model.placement import Placement


def script():
    return "sleep 1"


def read_placement(t, n):
    return Placement()
