"""`lowtide users`."""

from __future__ import annotations

import sys
from typing import Annotated, Literal

import typer

app = typer.Typer(help="Say who may sign in to the console.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The user name. Letter case does not count.")]
Role = Literal["reviewer", "administrator"]  # Importing the store's would slow `--help`.


@app.command()
def add(
    name: Name,
    role: Annotated[
        Role | None,
        typer.Option(help="A new account is a reviewer's, and an old one keeps its role."),
    ] = None,
    password_stdin: Annotated[
        bool, typer.Option("--password-stdin", help="Read the password, rather than make one.")
    ] = False,
) -> None:
    """Add an account, or give one a new password, and print that password."""
    from lowtide.admin import accounts
    from lowtide.config import Connections

    store = Connections().open_store()
    store.reread_registration()  # An account under a mistyped prefix would help nobody.
    earlier = accounts.find_account(store, name)
    password = sys.stdin.readline().rstrip("\r\n") if password_stdin else accounts.new_password()
    account = accounts.set_account(store, name, role, password, accounts.COMMAND_LINE)
    # Not refused, because a script that sets up a deployment gives the same one on every run.
    if password_stdin and earlier and accounts.has_password(earlier, password):
        print(f"That is the password that {account.name} already had.", file=sys.stderr)
    print(f"{account.name} can sign in as {account.role}.")
    if not password_stdin:
        print(f"Password: {password}")


@app.command("role")
def change_role(
    name: Name, role: Annotated[Role, typer.Argument(help="The role from now on.")]
) -> None:
    """Give an account another role. Its password and sessions stay."""
    from lowtide.admin.accounts import COMMAND_LINE, set_role
    from lowtide.config import Connections

    account = set_role(Connections().open_store(), name, role, COMMAND_LINE)
    print(f"The role of {account.name} is {account.role}.")


@app.command("list")
def list_() -> None:
    """Print each account and its role."""
    from lowtide.config import Connections
    from lowtide.store.study.accounts import AccountStore

    accounts = AccountStore(Connections().open_store()).accounts()
    lines = [f"{account.name}  {account.role}" for account in accounts]
    print("\n".join(lines) or "There are no accounts. Add one with `lowtide users add`.")


@app.command()
def remove(name: Name) -> None:
    """Remove an account, and end its sessions. Its decisions keep its name."""
    from lowtide.admin.accounts import COMMAND_LINE, remove_account
    from lowtide.config import Connections

    remove_account(Connections().open_store(), name, COMMAND_LINE)
    print("The account is removed.")
