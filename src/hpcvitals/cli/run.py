"""hpcvitals run, and hpcvitals demo."""

from argparse import Namespace

import msgspec

from hpcvitals.cli.deliver import deliver
from hpcvitals.cli.judge import judge
from hpcvitals.cli.parser import build_parser
from hpcvitals.cli.progress import progress
from hpcvitals.files import bundled, write_atomically
from hpcvitals.loading import Origin
from hpcvitals.reports.output import withdraw_metrics


def run(options: Namespace) -> int:
    try:
        origin = Origin.from_options(options)
        with progress() as say:
            judged = judge(options, origin, say)
            document = msgspec.json.encode(judged.session | {"hpcvitals": judged.results}, enc_hook=str)
            write_atomically(options.out / "results.json", document)
    except Exception:
        withdraw_metrics(options.out)
        raise
    return deliver(judged.results, options, origin.site)


def demo(options: Namespace) -> int:
    arguments = ["run", f"--snapshot={bundled('examples/demo.zip')}", f"--out={options.out}"]
    run(build_parser().parse_args(arguments + ["--all"] * options.all))
    print("That was a recording of a real Slurm with planted faults. Next: hpcvitals run")
    return 0
