"""Keeps the console's accounts, and checks their passwords and one-time codes.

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
from typing import Protocol, TypeVar

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from msgspec.structs import replace
from pyotp import TOTP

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

_After = TypeVar("_After", Account, None)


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

    With no `role`, a new account is a reviewer's, and with no `groups` it sees everyone. An old one
    keeps whatever is not given.
    """
    before = _meant(store, name, stamp)
    name = before.name if before else account_name(name)
    if not before:
        check_name(name)
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise ValueError(f"A password has {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters.")
    role = role or (before.role if before else "reviewer")
    with _hashing:
        hashed = _argon2.hash(password)
    account = before or Account(name, role, hashed)
    account = replace(account, role=role, password_hash=hashed, password_set_at=store.now_ms())
    return _change(store, name, before, _limited(account, groups) if groups else account, by)


def set_role(
    store: Store, name: str, role: Role, by: SignedIn | str, stamp: str | None = None
) -> Account:
    """Give an account a role, from its next request on. Its password and sessions stay."""
    before = existing_account(store, name, stamp)
    return _change(store, before.name, before, replace(before, role=role), by)


def set_codes(
    store: Store, name: str, secret: str, by: SignedIn | str, stamp: str | None = None
) -> Account:
    """Give an account the key of its one-time codes, or with "" take it away.

    Either ends its sessions and lifts its lock-out. A requirement stays.
    """
    before = existing_account(store, name, stamp)
    now = max(store.now_ms(), before.codes_changed_at + 1)
    account = replace(before, code_secret=secret, codes_changed_at=now)
    return _change(store, before.name, before, account, by)


def require_codes(
    store: Store, name: str, is_required: bool, by: SignedIn | str, stamp: str | None = None
) -> Account:
    """Require one-time codes of an account, from its next request on, or stop. Its codes stay."""
    before = existing_account(store, name, stamp)
    return _change(store, before.name, before, replace(before, codes_required=is_required), by)


def require_codes_of_everyone(store: Store, is_required: bool, by: SignedIn | str) -> None:
    """Require one-time codes of every account, or stop. What is required of one account stays."""
    if AccountStore(store).require_codes_of_everyone(is_required):
        _record(store, by, f"{_requiring(is_required)} of everyone")


def codes_in_words(account: Account, everyone_needs_codes: bool) -> str:
    """Say whether an account has one-time codes and whether it must, or return "" for neither."""
    if account.codes_required or everyone_needs_codes:
        return "required, and set up" if account.code_secret else "required, but not set up"
    return "set up" if account.code_secret else ""


def set_groups(
    store: Store, before: Account, groups: tuple[str, ...], by: SignedIn | str
) -> Account:
    """Limit a reviewer to some groups, or with none lift the limit, from their next request on."""
    return _change(store, before.name, before, _limited(before, groups), by)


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


def use_code(store: Store, secret: str, typed: str) -> bool:
    """Tell whether this is the key's code of now or of the step before or after, and use it up."""
    code, codes = "".join(unicodedata.normalize("NFKC", typed).split()), TOTP(secret)
    is_right = bool(secret) and codes.verify(code, for_time=store.now_ms() / 1000, valid_window=1)
    return is_right and AccountStore(store).use_code(secret, code, 4 * codes.interval)


def _meant(store: Store, name: str, stamp: str | None) -> Account | None:
    account = find_account(store, name)
    if stamp is None or stamp == (account.stamp if account else ""):
        return account
    if not stamp:
        raise AccountConflict("an account of that name exists.")
    fate = "reset or replaced" if account else "removed"
    raise AccountConflict(f"that account was {fate} after you opened the page.")


def _change(
    store: Store, name: str, before: Account | None, after: _After, by: SignedIn | str
) -> _After:
    """Make a change, log what it did, and return the account as it is now stored."""
    actor = None if isinstance(by, str) else by.account
    if before and after and after != before:
        after = replace(after, revision=before.revision + 1)
    AccountStore(store).change(name, before, after, actor)
    record, is_own = partial(_record, store, by), actor and actor.name == name
    if not after:
        record(f"removed the account of {name}")
    elif not before:
        record(f"made the account of {name}, as {after.role}")
    else:
        if after.password_hash != before.password_hash:
            record("changed their password" if is_own else f"reset the password of {name}")
        if after.code_secret and after.code_secret != before.code_secret:
            record("set up one-time codes")
        elif after.codes_changed_at != before.codes_changed_at:
            record(
                "turned off their one-time codes"
                if is_own
                else f"reset the one-time codes of {name}"
            )
        if after.codes_required != before.codes_required:
            record(f"{_requiring(after.codes_required)} of {name}")
        if after.role != before.role:
            record(f"changed the role of {name} from {before.role} to {after.role}")
    if after and after.groups != (before.groups if before else None):
        record(f"let {name} see {whom_it_sees(after.groups)}")
    return after


def _record(store: Store, by: SignedIn | str, action: str) -> None:
    user, address = (by, None) if isinstance(by, str) else (by.account.name, by.address)
    AuditLog(store).record(user, action, address=address)


def _requiring(is_required: bool) -> str:
    return "required one-time codes" if is_required else "stopped requiring one-time codes"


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
