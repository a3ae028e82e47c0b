"""Encrypts a backup as a stream, under a key that Argon2id derives from LOWTIDE_BACKUP_KEY.

The file is `MAGIC`, a salt, a check of the key, a CRC of those two, and a Cobblestone-256 stream.
"""

from __future__ import annotations

import io
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO
from zlib import crc32

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from argon2.low_level import Type, hash_secret_raw
from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor

if TYPE_CHECKING:
    from typing_extensions import Buffer

MAGIC = b"lowtide encrypted backup 1\n"
_SALT_BYTES, _CHECK_BYTES, _KEY_BYTES = 16, 16, 32
_CHUNK_BYTES = 1 << 16


@contextmanager
def encrypting(file: BinaryIO, passphrase: str) -> Iterator[io.RawIOBase]:
    """Yield a stream that writes to `file`. That is whole only if the block ends well."""
    key, check = _derive(passphrase, salt := secrets.token_bytes(_SALT_BYTES))
    file.write(MAGIC + salt + check + crc32(salt + check).to_bytes(4))
    cipher = Cobblestone256Encryptor(key, MAGIC)

    class Writer(io.RawIOBase):
        def write(self, data: Buffer) -> int:
            file.write(cipher.update(plain := bytes(data)))
            return len(plain)

    yield Writer()
    file.write(cipher.finalize())


def decrypting(file: BinaryIO, passphrase: str | None, name: str) -> io.BufferedReader:
    """Return the plain stream of a file that has been read up to the end of `MAGIC`.

    Raises ValueError for a wrong key. Damage raises EOFError here, or InvalidTag in a read.
    """
    salt, check = file.read(_SALT_BYTES), file.read(_CHECK_BYTES)
    if file.read(4) != crc32(salt + check).to_bytes(4):  # Or damage would look like a wrong key.
        raise EOFError
    if not passphrase:
        raise ValueError(f"{name} is encrypted. Set LOWTIDE_BACKUP_KEY to the key that it has.")
    key, expected = _derive(passphrase, salt)
    if check != expected:
        raise ValueError(f"LOWTIDE_BACKUP_KEY is not the key with which {name} was written.")
    return io.BufferedReader(_Reader(file, Cobblestone256Decryptor(key, MAGIC)))


class _Reader(io.RawIOBase):
    def __init__(self, file: BinaryIO, cipher: Cobblestone256Decryptor) -> None:
        self._file, self._cipher = file, cipher
        self._plain, self._has_ended = io.BytesIO(), False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        while not (count := self._plain.readinto(buffer)) and not self._has_ended:
            chunk = self._file.read(_CHUNK_BYTES)
            self._plain = io.BytesIO(
                self._cipher.update(chunk) if chunk else self._cipher.finalize()
            )
            self._has_ended = not chunk
        return count


def hash_of(passphrase: str) -> str:
    """Return what `is_hash_of` needs. It is as hard to guess the passphrase from as a backup is."""
    return PasswordHasher().hash(passphrase.encode(errors="surrogateescape"))


def is_hash_of(passphrase: str, hashed: str) -> bool:
    try:
        return PasswordHasher().verify(hashed, passphrase.encode(errors="surrogateescape"))
    except VerificationError:
        return False


def _derive(passphrase: str, salt: bytes) -> tuple[bytes, bytes]:
    """Return the key and its check, at the costs of RFC 9106's second recommendation."""
    secret = passphrase.encode(errors="surrogateescape")
    derived = hash_secret_raw(secret, salt, 3, 1 << 16, 4, _KEY_BYTES + _CHECK_BYTES, Type.ID)
    return derived[:_KEY_BYTES], derived[_KEY_BYTES:]
