"""`lowtide notify`: runs the notifier, or tests its recipients."""

from __future__ import annotations

import typer

from ..options import MetricsHost, MetricsPort, StudyFile, become_service, configure

app = typer.Typer()


@app.callback(invoke_without_command=True)
def notify(
    context: typer.Context,
    study_file: StudyFile = None,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
) -> None:
    """Tell the study file's recipients of alerts, by email, chat or webhook."""
    if context.invoked_subcommand:
        context.obj = study_file
        return
    become_service()

    from lowtide.monitoring.health import Health, answering
    from lowtide.monitoring.metrics import NOTIFIER, NOTIFIER_HEALTHY
    from lowtide.notify.notifier import Notifier

    health = Health()
    notifier = Notifier(*configure(study_file), health)
    NOTIFIER_HEALTHY.set_function(lambda: not health.healthy().problems)
    with answering(metrics_host, metrics_port, health, NOTIFIER):
        notifier.run()


@app.command()
def test(context: typer.Context, study_file: StudyFile = None) -> None:
    """Send a marked test down the chain and to every other recipient. Exits 1 if one fails."""
    from lowtide.notify.drill import send_tests

    connections, study = configure(study_file or context.obj)
    has_failed = False
    for recipient, duties, problem in send_tests(connections, study.notify):
        outcome = f"FAILED: {problem}" if problem else "sent"
        print(f"{recipient} ({duties}): {outcome}", flush=True)
        has_failed |= bool(problem)
    if has_failed:
        raise typer.Exit(1)
    print("Every server took the test. Ask each person whether it reached them.")
