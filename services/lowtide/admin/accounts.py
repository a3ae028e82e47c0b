"""Keeps the console's accounts, and checks their passwords.

Every change is logged. `by` is who makes it: someone signed in, or `COMMAND_LINE`. `stamp` is that
of the account which they mean, "" if they mean a new one, and None for whichever has the name. A
change raises AccountConflict if either is out of date or if it would take away the last
administrator, and ValueError for bad input.
"""

from __future__ import annotations

import re
import secrets
import threading
import unicodedata
from functools import cache, partial
from typing import Protocol

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from msgspec.structs import replace

from lowtide.store import Store
from lowtide.store.study.accounts import Account, AccountConflict, AccountStore, Role
from lowtide.store.study.audit import AuditLog

COMMAND_LINE = "(command line)"
"""Who acted, in the audit log, when it was a command. No account can have this name."""
SHORTEST_PASSWORD, LONGEST_PASSWORD = 12, 256

_argon2 = PasswordHasher()
_hashing = threading.Semaphore(2)  # Each hash takes 64 MiB.
LONGEST_NAME = 64

# The letters and marks among Unicode's default ignorable code points, which show nothing.
_INVISIBLE = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_MOST_MARKS = 6  # A Burmese syllable can have five. Many more would spill over other rows.


class SignedIn(Protocol):
    """A request from the console, with its user's account as it was when the request began."""

    @property
    def account(self) -> Account: ...

    @property
    def address(self) -> str | None: ...


class UnknownAccount(ValueError):
    """No account has the name."""


def find_account(store: Store, typed: str) -> Account | None:
    """Return the account that a typed name means.

    Earlier releases only folded a name's case, so a stored name need not be in normal form, and
    two can share one. The closest spelling wins.
    """
    accounts = {account.name: account for account in AccountStore(store).accounts()}
    name = account_name(typed)
    alike = (account for account in accounts.values() if account_name(account.name) == name)
    return accounts.get(typed.strip().casefold()) or accounts.get(name) or next(alike, None)


def new_password() -> str:
    return "-".join(secrets.token_hex(3) for _ in range(4))


def set_account(
    store: Store,
    name: str,
    role: Role | None,
    password: str,
    by: SignedIn | str,
    stamp: str | None = None,
    groups: tuple[str, ...] = (),
) -> Account:
    """Add an account or give it a password, which ends its sessions and lifts its lock-out.

    With no `role`, a new account is a reviewer's and an old one keeps its role. With no
    `groups`, a new account sees everyone and an old one keeps its groups.
    """
    before = _meant(store, name, stamp)
    name = before.name if before else account_name(name)
    if not before:
        check_name(name)
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise ValueError(f"A password has {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters.")
    role = role or (before.role if before else "reviewer")
    with _hashing:
        account = Account(name, role, _argon2.hash(password), before.groups if before else None)
    account = _limited(account, groups) if groups else account
    _change(store, name, before, account, by)
    return account


def set_role(
    store: Store, name: str, role: Role, by: SignedIn | str, stamp: str | None = None
) -> Account:
    """Give an account a role, from its next request on. Its password and sessions stay."""
    before = existing_account(store, name, stamp)
    account = replace(before, role=role)
    _change(store, before.name, before, account, by)
    return account


def set_groups(
    store: Store, before: Account, groups: tuple[str, ...], by: SignedIn | str
) -> Account:
    """Limit a reviewer to some groups, or with none lift the limit, from their next request on."""
    account = _limited(before, groups)
    _change(store, before.name, before, account, by)
    return account


def _limited(account: Account, groups: tuple[str, ...]) -> Account:
    if groups and account.role == "administrator":
        raise ValueError("Nothing was saved: an administrator sees everyone, so give no groups.")
    return replace(account, groups=groups or None)


def whom_it_sees(groups: tuple[str, ...] | None) -> str:
    if groups is None:
        return "everyone"
    return f"only the group{'s' * (len(groups) > 1)} " + ", ".join(f"“{each}”" for each in groups)


def remove_account(store: Store, name: str, by: SignedIn | str, stamp: str | None = None) -> None:
    before = existing_account(store, name, stamp)
    _change(store, before.name, before, None, by)


def existing_account(store: Store, name: str, stamp: str | None) -> Account:
    if account := _meant(store, name, stamp):
        return account
    raise UnknownAccount(f"There is no account {account_name(name)!r}.")


def has_password(account: Account | None, password: str) -> bool:
    """Tell whether `password` is the account's.

    It takes as long without an account, so that the delay does not reveal which names exist.
    """
    with _hashing:
        try:
            _argon2.verify(account.password_hash if account else _nobodys_hash(), password)
        except VerificationError:
            return False
    return account is not None


def _meant(store: Store, name: str, stamp: str | None) -> Account | None:
    account = find_account(store, name)
    if stamp is None or stamp == (account.stamp if account else ""):
        return account
    if not stamp:
        raise AccountConflict("an account of that name exists.")
    raise AccountConflict("that account was reset, replaced or removed after you opened the page.")


def _change(
    store: Store, name: str, before: Account | None, after: Account | None, by: SignedIn | str
) -> None:
    """Make a change, and then log what it did."""
    actor, user, address = (
        (None, by, None) if isinstance(by, str) else (by.account, by.account.name, by.address)
    )
    AccountStore(store).change(name, before, after, actor)
    record = partial(AuditLog(store).record, user, address=address)
    if not after:
        record(f"removed the account of {name}")
    elif not before:
        record(f"made the account of {name}, as {after.role}")
    else:
        if after.stamp != before.stamp:
            record("changed their password" if user == name else f"reset the password of {name}")
        if after.role != before.role:
            record(f"changed the role of {name} from {before.role} to {after.role}")
    if after and after.groups != (before.groups if before else None):
        record(f"let {name} see {whom_it_sees(after.groups)}")


@cache
def _nobodys_hash() -> str:
    return _argon2.hash(new_password())


def account_name(typed: str) -> str:
    """Return the one form of a name, whatever its letter case, width or encoding of accents."""
    # Cut first, because normalising a long run of marks takes quadratic time.
    name = unicodedata.normalize("NFKC", typed.strip()[: 8 * LONGEST_NAME])
    return unicodedata.normalize("NFKC", name.casefold())


def check_name(name: str) -> None:
    """Raise ValueError unless a new account may have this name, which is in normal form."""
    rule = f"A user name has 1 to {LONGEST_NAME} letters, digits and . @ + - _ with no spaces."
    if not 1 <= len(name) <= LONGEST_NAME:
        raise ValueError(rule)
    marks_left = 0
    for character in name:
        if unicodedata.category(character) in ("Mn", "Mc"):
            is_allowed, marks_left = marks_left > 0, marks_left - 1
        else:
            is_allowed = character.isalnum() or character in ".@+-_"
            marks_left = _MOST_MARKS if character.isalpha() else 0
        if not is_allowed or _INVISIBLE.match(character):
            described = f"U+{ord(character):04X} {unicodedata.name(character, '').lower()}"
            raise ValueError(f"{rule} This one has {described.strip()}.")
