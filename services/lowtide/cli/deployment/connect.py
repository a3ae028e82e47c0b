"""`lowtide connect`: runs the poller, or checks its settings."""

from __future__ import annotations

import typer

from lowtide.wording import printable

from ..options import MetricsHost, MetricsPort, StudyFile, become_service, configure

app = typer.Typer()


@app.callback(invoke_without_command=True)
def connect(
    context: typer.Context,
    study_file: StudyFile = None,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
) -> None:
    """Fetch data from Google Health, Mastodon, Bluesky, REDCap and AWARE's database."""
    if context.invoked_subcommand:
        context.obj = study_file
        return
    become_service()

    from lowtide.connectors.poller import Poller
    from lowtide.monitoring.health import Health, answering
    from lowtide.monitoring.metrics import POLLER

    health = Health()
    poller = Poller(*configure(study_file), health)
    with answering(metrics_host, metrics_port, health, POLLER):
        poller.run()


@app.command()
def check(context: typer.Context, study_file: StudyFile = None) -> None:
    """Try each service's settings and the token key. Exits 1 if something is wrong."""
    import logging

    from lowtide.connectors.checking import check_settings
    from lowtide.connectors.registry import configured

    logging.disable()  # A library's warning may quote a request, with its secret.
    connections, study = configure(study_file or context.obj)
    if not configured(study):
        raise ValueError("The study file names no service to poll. See docs/connectors.md.")
    has_failed = False
    for subject, sentence, is_problem in check_settings(connections, study):
        print(printable(f"{subject}: {'FAILED: ' if is_problem else ''}{sentence}"), flush=True)
        has_failed |= is_problem
    if has_failed:
        raise typer.Exit(1)
