"""The commands for the web server: `serve`, `contracts`, and `users` for its accounts."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..options import Devices, StudyFile, become_service, configure, open_store

users = typer.Typer(help="Say who may sign in to the console.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The user name. Letter case does not count.")]
Role = Literal["reviewer", "administrator"]  # Importing the store's would slow `--help`.
NewGroup = Annotated[
    bool, typer.Option("--new-group", help="Accept a group that nobody is enrolled in yet.")
]


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 picks a free one.")] = 8000,
    devices: Devices = None,
    study_file: StudyFile = None,
) -> None:
    """Serve the console, and take events over HTTP and uploads from AWARE phones."""
    become_service()

    import gc
    import socket

    import uvicorn

    from lowtide.web.app import create_app

    connections, study = configure(study_file)
    connections.devices = devices or connections.devices
    app = create_app(connections, study)
    # A long list makes many objects, and each collection would walk all of the libraries too.
    gc.freeze()
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    with socket.create_server((host, port), family=family) as listener:
        print(f"Listening on http://{shown}:{listener.getsockname()[1]}", flush=True)
        # No access log: the phones' key is part of their URL.
        config = uvicorn.Config(
            app, access_log=False, log_config=None, ws="none", timeout_graceful_shutdown=20
        )
        uvicorn.Server(config).run([listener])


def contracts(
    out: Annotated[Path, typer.Option(help="The folder for the files.")] = Path("contracts"),
) -> None:
    """Write JSON Schema for the messages, AsyncAPI for the topics and OpenAPI for the routes."""
    import logging

    from lowtide.config import Connections, Study
    from lowtide.web.app import create_app
    from lowtide.web.contracts import write_contracts

    logging.disable(logging.WARNING)  # That the gateway has no secrets does not matter here.
    connections = Connections.local()
    write_contracts(create_app(connections, Study()), connections.prefix, out)
    print(f"Wrote asyncapi.json, openapi.json and schemas/ to {out}.")


@users.command()
def add(
    name: Name,
    role: Annotated[
        Role | None,
        typer.Option(help="A new account is a reviewer's, and an old one keeps its role."),
    ] = None,
    password_stdin: Annotated[
        bool, typer.Option("--password-stdin", help="Read the password, rather than make one.")
    ] = False,
    group: Annotated[
        list[str] | None, typer.Option(help="Show a reviewer only this group. Repeat it for more.")
    ] = None,
    new_group: NewGroup = False,
) -> None:
    """Add an account, or give one a new password, and print that password."""
    from lowtide.admin import accounts

    store = open_store()
    store.reread_registration()  # An account under a mistyped prefix would help nobody.
    earlier = accounts.find_account(store, name)
    password = sys.stdin.readline().rstrip("\r\n") if password_stdin else accounts.new_password()
    groups = _chosen(group, earlier.groups if earlier else None, new_group) if group else ()
    account = accounts.set_account(store, name, role, password, accounts.COMMAND_LINE, None, groups)
    # Not refused, because a script that sets up a deployment gives the same one on every run.
    if password_stdin and earlier and accounts.has_password(earlier, password):
        print(f"That is the password that {account.name} already had.", file=sys.stderr)
    print(f"{account.name} can sign in as {account.role}.")
    if account.limit:
        print(f"{account.name} sees {accounts.whom_it_sees(account.limit)}.")
    if not password_stdin:
        print(f"Password: {password}")


@users.command("role")
def change_role(
    name: Name, role: Annotated[Role, typer.Argument(help="The role from now on.")]
) -> None:
    """Give an account another role. Its password and sessions stay."""
    from lowtide.admin.accounts import COMMAND_LINE, set_role

    account = set_role(open_store(), name, role, COMMAND_LINE)
    print(f"The role of {account.name} is {account.role}.")


@users.command()
def require_codes(
    name: Annotated[str, typer.Argument(help="The user name, unless it is for everyone.")] = "",
    everyone: Annotated[
        bool, typer.Option("--everyone", help="Every account, later ones too.")
    ] = False,
    off: Annotated[bool, typer.Option("--off", help="Stop requiring them.")] = False,
) -> None:
    """Require one-time codes. Whoever has none can then do nothing but set them up."""
    from lowtide.admin import accounts
    from lowtide.store.study.accounts import AccountStore

    if bool(name) == everyone:
        raise ValueError("Give either a user name or --everyone.")
    store = open_store()
    store.reread_registration()  # A requirement under a mistyped prefix would guard nothing.
    if everyone:
        accounts.require_codes_of_everyone(store, not off, accounts.COMMAND_LINE)
    else:
        name = accounts.require_codes(store, name, not off, accounts.COMMAND_LINE).name
    print(f"One-time codes are {'not ' * off}required of {name or 'everyone'}.")
    if off and AccountStore(store).everyone_needs_codes():
        print("They are still required of everyone, and so of this account too.")


@users.command()
def reset_codes(name: Name) -> None:
    """Take away an account's one-time codes, as for a lost phone, and end its sessions."""
    from lowtide.admin.accounts import COMMAND_LINE, set_codes

    account = set_codes(open_store(), name, "", COMMAND_LINE)
    print(f"{account.name} can sign in with their password, and set up one-time codes again.")


@users.command("groups")
def change_groups(
    name: Name,
    groups: Annotated[list[str] | None, typer.Argument(help="All that they see from now.")] = None,
    everyone: Annotated[bool, typer.Option("--everyone", help="Lift the limit.")] = False,
    new_group: NewGroup = False,
) -> None:
    """Limit a reviewer to the participants of some groups. Their sessions stay."""
    from lowtide.admin.accounts import COMMAND_LINE, existing_account, set_groups, whom_it_sees

    if bool(groups) == everyone:
        raise ValueError("Nothing was changed. Give either the groups or --everyone.")
    before = existing_account(store := open_store(), name, None)
    chosen = _chosen(groups, before.groups, new_group) if groups else ()
    account = set_groups(store, before, chosen, COMMAND_LINE)
    print(f"{account.name} sees {whom_it_sees(account.limit)}.")


def _chosen(typed: list[str], had: tuple[str, ...] | None, may_be_new: bool) -> tuple[str, ...]:
    from lowtide.admin.groups import choose_groups
    from lowtide.store.groups import Groups

    if not all(map(str.strip, typed)):  # As from a script's unset variable.
        raise ValueError("Nothing was changed: a group's name is blank.")
    groups, doubts = choose_groups(Groups(open_store()), typed, had)
    if doubts and not may_be_new:
        raise ValueError(f"Nothing was changed. {doubts[0]} If it is right, add --new-group.")
    return groups


@users.command("list")
def list_() -> None:
    """Print each account, its role, any limit to groups, and whether it has one-time codes."""
    from lowtide.admin.accounts import codes_in_words, whom_it_sees
    from lowtide.store.study.accounts import AccountStore

    stored, lines = AccountStore(open_store()), []
    of_everyone = stored.everyone_needs_codes()
    for each in stored.accounts():
        limit = whom_it_sees(each.limit) if each.limit else ""
        codes = codes_in_words(each, of_everyone)
        parts = each.name, each.role, limit, codes and f"one-time codes {codes}"
        lines.append("  ".join(filter(None, parts)))
    print("\n".join(lines) or "There are no accounts. Add one with `lowtide users add`.")


@users.command()
def remove(name: Name) -> None:
    """Remove an account, and end its sessions. Its decisions keep its name."""
    from lowtide.admin.accounts import COMMAND_LINE, remove_account

    remove_account(open_store(), name, COMMAND_LINE)
    print("The account is removed.")
