"""The console's accounts and sessions. A stored format: only add fields, with defaults."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import sha256
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from ..maxmemory import write_despite_maxmemory
from . import Store

Role = Literal["reviewer", "administrator"]
Stage = Literal["", "code:", "setup:"]
"""A token stands for a session, or else for a right password: one that a one-time code must follow,
or one that was given to set codes up."""

# One script, so that no other process can come between the checks and the write.
_CHANGE = """
local key, name, before, after, by_name, by = KEYS[1], unpack(ARGV)
local function is_stored(name, expected)
    return (redis.call('HGET', key, name) or '') == expected
end
local function is_administrator(account)
    return account ~= '' and cjson.decode(account).role == 'administrator'
end

if by ~= '' and not is_stored(by_name, by) then return 'by' end
if not is_stored(name, before) then return 'before' end
if is_administrator(before) and not is_administrator(after) then
    local administrators = 0
    for _, account in ipairs(redis.call('HVALS', key)) do
        if is_administrator(account) then administrators = administrators + 1 end
    end
    if administrators == 1 then return 'last' end
end
redis.call('HDEL', key, '')  -- A full Redis allows the writes that follow a deletion.
if after == '' then redis.call('HDEL', key, name) else redis.call('HSET', key, name, after) end
"""
_CONFLICTS = {
    b"by": "your own account has just been changed or removed.",
    b"before": "that account has just been changed by someone else.",
    b"last": "{name} is the last administrator. Make someone else an administrator first.",
}


class AccountConflict(ValueError):
    """A change that the accounts, as they now stand, do not allow."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Nothing was changed: {reason}")


class Account(Struct, frozen=True):
    """A member of staff who may sign in to the console."""

    name: str
    role: Role
    password_hash: str
    password_set_at: int = 0
    code_secret: str = ""
    """The key of their authenticator app, in Base32, if they have set up one-time codes."""
    codes_changed_at: int = 0
    codes_required: bool = False
    revision: int = 0
    """How often it has been changed, so that undoing a change does not give the earlier account."""
    groups: tuple[str, ...] | None = None
    """Those to which it is limited while it is a reviewer's. None is no limit."""

    @property
    def limit(self) -> tuple[str, ...] | None:
        """The only groups that it sees, or None if it sees everyone."""
        return None if self.role == "administrator" else self.groups

    @property
    def stamp(self) -> str:
        """A digest that changes with the password and the codes' key, and reveals neither."""
        return sha256(f"{self.password_hash}{self.codes_changed_at or ''}".encode()).hexdigest()

    def __repr__(self) -> str:
        return f"Account({self.name!r}, {self.role!r}, revision={self.revision})"


class AccountStore:
    """Reads and writes accounts and their sessions.

    Writes take effect at once, outside any commit. The caller normalises names and checks
    passwords.
    """

    def __init__(self, store: Store) -> None:
        self._redis, self._keys = store.redis, store.keys
        self._key = store.keys.accounts

    def accounts(self) -> list[Account]:
        """Return all accounts, in order of name."""
        stored = self._redis.hgetall(self._key)
        return [msgspec.json.decode(stored[name], type=Account) for name in sorted(stored)]

    def account(self, name: str) -> Account | None:
        return _decode(self._redis.hget(self._key, name))

    def everyone_needs_codes(self) -> bool:
        return bool(self._redis.exists(self._keys.codes_required))

    def require_codes_of_everyone(self, is_required: bool) -> bool:
        """Require one-time codes of every account, later ones too. Return whether that changed."""
        command = ("SETNX", 1) if is_required else ("DEL",)
        return bool(write_despite_maxmemory(self._redis, self._keys.codes_required, command))

    def needs_codes(self, account: Account) -> bool:
        return account.codes_required or self.everyone_needs_codes()

    def use_code(self, secret: str, code: str, seconds: int) -> bool:
        """Mark a one-time code as used for `seconds`, and return False if it already was."""
        key = self._keys.used_code + sha256(f"{secret} {code}".encode()).hexdigest()
        return bool(write_despite_maxmemory(self._redis, key, ("SET", 1, "EX", seconds, "NX")))

    def save(self, account: Account) -> None:
        """Write an account with no check."""
        self._redis.hset(self._key, account.name, msgspec.json.encode(account))

    def reset(self, accounts: Sequence[Account]) -> None:
        """Put these in the place of all accounts in one step, unless there are none."""
        if accounts:
            saving = (("HSET", each.name, msgspec.json.encode(each)) for each in accounts)
            write_despite_maxmemory(self._redis, self._key, ("DEL",), *saving)

    def change(
        self, name: str, before: Account | None, after: Account | None, by: Account | None
    ) -> None:
        """Add, replace or remove the account `name` in one atomic step. None is no account.

        Raises AccountConflict, and writes nothing, if the account is no longer `before`, if `by`
        (whoever acts, or None for a command) has changed, or if the last administrator would go.
        """
        # The script compares bytes, and an earlier release wrote the same account with fewer.
        by_name = by.name if by else ""
        stored, stored_by = self._redis.hmget(self._key, [name, by_name])
        if _decode(stored_by) != by:
            conflict = b"by"
        elif _decode(stored) != before:
            conflict = b"before"
        else:
            encoded = msgspec.json.encode(after) if after else b""
            arguments = [name, stored or b"", encoded, by_name, stored_by or b""]
            conflict = self._redis.register_script(_CHANGE)([self._key], arguments)
        if conflict:
            raise AccountConflict(_CONFLICTS[conflict].format(name=name))

    def open_session(
        self, token: str, account: Account, seconds: int, stage: Stage = "", new_secret: str = ""
    ) -> None:
        """Let `token` stand for the account for `seconds`. Using it does not extend that time."""
        key = self._session_key(token, stage)
        opening = "HSET", "name", account.name, "stamp", account.stamp, "secret", new_secret
        write_despite_maxmemory(self._redis, key, opening, ("EXPIRE", seconds))

    def signed_in_account(self, token: str, stage: Stage = "") -> Account | None:
        """Return the account of a session, or None if the token is unknown or has expired.

        It also returns None if the account has been removed, or its stamp has changed, since the
        session was opened.
        """
        name, stamp = self._redis.hmget(self._session_key(token, stage), ["name", "stamp"])
        account = self.account(name.decode()) if name else None
        return account if account and account.stamp == stamp.decode() else None

    def new_secret(self, token: str) -> str:
        """Return the key that a session is setting up, or "" if there is none."""
        secret: bytes = self._redis.hget(self._session_key(token, "setup:"), "secret") or b""
        return secret.decode()

    def close_session(self, token: str) -> None:
        for stage in get_args(Stage):
            self._redis.delete(self._session_key(token, stage))

    def _session_key(self, token: str, stage: Stage) -> str:
        # Hashed, so that a list of Redis's keys signs nobody in.
        return self._keys.session + stage + sha256(token.encode()).hexdigest()


def _decode(stored: bytes | None) -> Account | None:
    return msgspec.json.decode(stored, type=Account) if stored else None
