--- # noqa: galaxy[no-repository]
namespace: hpcvitals
name: health
version: 0.1.0
readme: README.md
authors: [The hpcvitals maintainers]
description: Validate an HPC batch cluster after maintenance, and check it on a schedule, with hpcvitals
license: [MIT]
tags: [monitoring, linux, hpc, slurm]
build_ignore: [.ansible, .ansible-lint, ruff.toml, "*.tar.gz"]
