"""What `lowtide up` does, in memory or on a data folder."""

from __future__ import annotations

import os
import shlex
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from kafka.errors import KafkaError
from msgspec.structs import replace

from lowtide.admin.accounts import COMMAND_LINE, new_password, set_account
from lowtide.admin.backups.contents import NO_KEY
from lowtide.admin.backups.folder import open_backup
from lowtide.config import Connections, Study, load_settings, load_study
from lowtide.config.sources import STACK_FILE
from lowtide.local.apache_kafka import find_kafka
from lowtide.local.children import Supervisor
from lowtide.local.durable import DurableStack, Settings, opened
from lowtide.local.files import CLIENT_FILE, announce, claimed
from lowtide.local.stack import LocalStack
from lowtide.notify.recipients import Recipient
from lowtide.simulate import ZONE
from lowtide.status.backups import NO_BACKUPS
from lowtide.status.problems import NO_ENCODER, NO_RECIPIENTS, recipient_problem
from lowtide.store.study.accounts import AccountStore
from lowtide.urgent.encoder import encoder_folder
from lowtide.wording import printable

from .demo import fill, keep_posting
from .recovery import Recovery


def up_in_memory(with_demo: bool, port: int, study_file: Path | None, timezone: str | None) -> None:
    """Run a stack that keeps nothing, until a signal ends it."""
    here = Path.cwd()
    with claimed(here, "lowtide up"):
        timezone = timezone or (ZONE if with_demo else None)
        connections, study = load_settings(study_file, timezone, local=True)
        with LocalStack(STACK_FILE.parent, study, connections.study) as stack:
            stack.serve(port)
            _start_notifier(stack, study)
            stack.tracker.settle()
            if with_demo:
                fill(stack.connections, study)
            _stay_up(stack, [here], "in memory, so export before you stop it", posting=with_demo)


def up_on_disk(
    data: Path,
    with_demo: bool,
    port: int,
    study_file: Path | None,
    timezone: str | None,
    source: Path | None = None,
    *,
    rebuild: bool = False,
) -> None:
    """Run the study that `data` holds, or begin one there, until a signal ends it."""
    version = find_kafka().version
    with opened(data) as folder, ExitStack() as claims:
        places = sorted({Path.cwd(), folder.path})
        for place in places:
            claims.enter_context(claimed(place, _start_command(folder.path, place)))
        last, recovery = folder.read(), Recovery(folder, _say, rebuild=rebuild)
        key = Connections.local("backup_key").backup_passphrase or (
            last.backup_key if last else None
        )
        if wanted := source or (last and last.restoring):
            new = last or settle_settings(None, with_demo, study_file, timezone)[0]
            last = recovery.settings_for(open_backup(str(wanted), key, _say), last, new)
        settings, study = settle_settings(last, with_demo, study_file, timezone)
        study.detectors()  # A bad model is better named now than in the worker's log.
        _take_backup_key(settings, study, key)
        settings.console_port = port or settings.console_port
        claims.enter_context(settings.choose_ports())
        folder.write(settings)
        _say(f"Starting Apache Kafka {version} and Redis.")
        # It does not wait for the worker: a study that is far behind, or has stopped, needs
        # its servers up all the more.
        with DurableStack(
            folder, settings, study, partial(recovery.prepare, settings, study)
        ) as stack:
            stack.serve(settings.console_port)
            _start_notifier(stack, study)
            stack.start("archive")
            if filling := with_demo and not settings.demo_filled:
                fill(stack.connections, study)
                folder.write(replace(settings, demo_filled=True))
            kept = f"in {folder.path}, and its days end at midnight in {study.timezone}"
            _stay_up(stack, places, kept, posting=filling)


def settle_settings(
    last: Settings | None, with_demo: bool, study_file: Path | None, timezone: str | None
) -> tuple[Settings, Study]:
    """Lay this start's options and variables over the last start's settings.

    Raises ValueError where they would hide the study, add simulated people to a real one, give
    it another study's settings, or change its zone without `--timezone`.
    """
    is_sourced = os.environ.get("KCAT_CONFIG", "").endswith(str(CLIENT_FILE))
    if is_sourced and not (last and last.token_key == os.environ.get("LOWTIDE_TOKEN_KEY")):
        raise ValueError(
            "This shell has sourced another study's stack.env, whose zone and study file would "
            "replace this one's. Start this study from a new shell."
        )
    given = Connections.local(study=study_file) if study_file else Connections.local()
    timezone = timezone or given.timezone
    study_file = given.study or (Path(last.study) if last and last.study else None)
    study = load_study(study_file)
    if last is None:
        zone = timezone or (ZONE if with_demo else study.timezone)
        last = Settings(
            prefix=given.prefix, timezone=zone, study_timezone=study.timezone, demo=with_demo
        )
    if with_demo and not last.demo:
        raise ValueError("This study did not begin with --demo. Give the demo a folder of its own.")
    if "prefix" in given.model_fields_set and given.prefix != last.prefix:
        raise ValueError(f"This study's prefix is {last.prefix!r}. Unset LOWTIDE_PREFIX.")
    if not timezone and study.timezone not in (last.timezone, last.study_timezone):
        raise ValueError(
            f"This study's zone is {last.timezone}, but the study file now gives {study.timezone}. "
            "Name the one that you mean with --timezone."
        )
    settings = replace(
        last,
        timezone=timezone or last.timezone,
        study_timezone=study.timezone,
        study=str(study_file.resolve()) if study_file else None,
        devices=str(given.devices.resolve()) if given.devices else last.devices,
    )
    study = replace(study, timezone=settings.timezone)
    if settings.timezone != last.timezone:
        _say(
            f"The study's zone changes from {last.timezone} to {settings.timezone}. "
            "The worker will count its earlier days again."
        )
    return settings, study


def _start_command(data: Path, place: Path) -> str:
    # A relative path stays right when the whole folder is moved.
    path = data.relative_to(place) if data.is_relative_to(place) else data
    return shlex.join(["lowtide", "up", "--data", str(path)])


def _take_backup_key(settings: Settings, study: Study, key: str | None) -> None:
    if not study.backup.path:
        _say(NO_BACKUPS)
    elif not key:
        raise ValueError(NO_KEY)
    if key != settings.backup_key:
        other = " It differs from the last, so backups wait for `lowtide backup --new-key`."
        _say(
            "The study remembers LOWTIDE_BACKUP_KEY, but that goes with its disk. Keep a copy on "
            f"another machine: no backup opens without it.{other if settings.backup_key else ''}"
        )
    settings.backup_key = key


def _start_notifier(stack: LocalStack, study: Study) -> None:
    """Start the notifier, and say why staff may not be paged. `serve` must have set its address."""
    stack.start("notify")
    if not study.notify.is_on:
        _say(NO_RECIPIENTS)
    if study.urgent.encoder and not encoder_folder().exists():
        _say(NO_ENCODER)
    for name, address in study.notify.recipients.items():
        if fault := Recipient(name, address).fault:
            _say(recipient_problem(name, fault))


def _stay_up(stack: LocalStack, places: Iterable[Path], kept: str, *, posting: bool) -> None:
    stack.start("classify")
    stack.start("connect")
    for place in places:
        announce(place, stack.connections, stack.environment)
    sign_in = "Sign in as before. `lowtide users` manages the accounts."
    if not AccountStore(stack.store).accounts():
        password = new_password()
        set_account(stack.store, "admin", "administrator", password, COMMAND_LINE)
        sign_in = f"Sign in as admin, with the password {password}"
    print(f"Lowtide is up. It keeps everything {kept}.")
    print(f"  LOWTIDE_KAFKA={stack.connections.kafka}")
    print(f"  The passwords, the gateway's token and the AWARE key are in {STACK_FILE}.")
    print("In this folder, try `lowtide send FILE` and `lowtide alerts --follow`.")
    print(f"\nThe console and the gateway are at {stack.environment['LOWTIDE_CONSOLE_URL']}")
    print(sign_in, flush=True)
    supervisor = Supervisor(stack.services, _say)
    with _posting(stack.connections) if posting else nullcontext():
        while True:
            stack.check_servers()
            supervisor.poll()
            time.sleep(0.25)


@contextmanager
def _posting(connections: Connections) -> Iterator[None]:
    """Have the simulated people post during the block, and stop them while Kafka is still up."""

    def post() -> None:
        try:
            keep_posting(connections, stopping)
        except (OSError, KafkaError) as error:
            if not stopping.is_set():
                _say(f"The simulated people have stopped posting. {error}")

    # On a thread, so that a post that waits for Kafka does not hold up Kafka's restart.
    stopping, thread = threading.Event(), threading.Thread(target=post, daemon=True)
    try:
        thread.start()
        yield
    finally:
        stopping.set()
        with suppress(RuntimeError):  # A signal may come before it has started.
            thread.join(timeout=5)


def _say(sentence: str) -> None:
    with suppress(OSError):  # The study goes on when nobody reads this any more.
        print(printable(sentence, keep_lines=True), file=sys.stderr, flush=True)
