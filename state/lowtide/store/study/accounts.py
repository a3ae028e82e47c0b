"""The console's accounts and sessions. A stored format: only add fields, with defaults."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import sha256
from typing import Literal

import msgspec
from msgspec import Struct

from ..maxmemory import write_despite_maxmemory
from . import Store

Role = Literal["reviewer", "administrator"]

# One script, so that no other process can come between the checks and the write.
_CHANGE = """
local key, name, before, after, by = KEYS[1], unpack(ARGV)
local function is_stored(name, expected)
    local stored = redis.call('HGET', key, name)
    if not stored or expected == '' then return not stored and expected == '' end
    stored, expected = cjson.decode(stored), cjson.decode(expected)
    return stored.password_hash == expected.password_hash and stored.role == expected.role
end
local function is_administrator(account)
    return account ~= '' and cjson.decode(account).role == 'administrator'
end

if by ~= '' and not is_stored(cjson.decode(by).name, by) then return 'by' end
if not is_stored(name, before) then return 'before' end
if is_administrator(before) and not is_administrator(after) then
    local administrators = 0
    for _, account in ipairs(redis.call('HVALS', key)) do
        if is_administrator(account) then administrators = administrators + 1 end
    end
    if administrators == 1 then return 'last' end
end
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
    groups: tuple[str, ...] | None = None
    """Those to which it is limited while it is a reviewer's. None is no limit."""

    @property
    def limit(self) -> tuple[str, ...] | None:
        """The only groups that it sees, or None if it sees everyone."""
        return None if self.role == "administrator" else self.groups

    @property
    def stamp(self) -> str:
        """A digest that changes whenever the password is set, and reveals nothing of it."""
        return sha256(self.password_hash.encode()).hexdigest()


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
        stored = self._redis.hget(self._key, name)
        return msgspec.json.decode(stored, type=Account) if stored else None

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
        accounts = (msgspec.json.encode(each) if each else b"" for each in (before, after, by))
        if conflict := self._redis.register_script(_CHANGE)([self._key], [name, *accounts]):
            raise AccountConflict(_CONFLICTS[conflict].format(name=name))

    def open_session(self, token: str, account: Account, seconds: int) -> None:
        """Let `token` stand for the account for `seconds`. Using it does not extend that time."""
        opening = "HSET", "name", account.name, "stamp", account.stamp
        write_despite_maxmemory(self._redis, self._session_key(token), opening, ("EXPIRE", seconds))

    def signed_in_account(self, token: str) -> Account | None:
        """Return the account of a session, or None if the token is unknown or has expired.

        It also returns None if the account has been removed or given a new password since the
        session was opened.
        """
        name, stamp = self._redis.hmget(self._session_key(token), ["name", "stamp"])
        account = self.account(name.decode()) if name else None
        return account if account and account.stamp == stamp.decode() else None

    def close_session(self, token: str) -> None:
        self._redis.delete(self._session_key(token))

    def _session_key(self, token: str) -> str:
        # Hashed, so that a list of Redis's keys signs nobody in.
        return self._keys.session + sha256(token.encode()).hexdigest()
