"""The command line. Each command imports its work when it runs, so that `--help` is instant."""

from swin_deploy.cli.commands import app


def main() -> None:
    app(prog_name="swin-deploy")
