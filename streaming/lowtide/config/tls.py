"""The certificates with which a client checks a server, and proves itself to it."""

from __future__ import annotations

import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import SecretStr


@dataclass(frozen=True)
class Tls:
    stem: str
    """How the names of its variables start, for messages."""
    ca: Path | None
    cert: Path | None
    key: Path | None
    key_password: SecretStr | None

    @property
    def given(self) -> bool:
        return bool(self.ca or self.cert or self.key)

    def context(self) -> ssl.SSLContext:
        """Return a context that checks chain and host name, or raise ValueError for a bad file."""
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except OSError as error:
            raise ValueError(
                f"{self.stem}_CA must name a file of PEM certificates ({error.strerror})."
            ) from None
        if self.key and not self.cert:
            raise ValueError(f"{self.stem}_KEY needs {self.stem}_CERT.")
        if self.cert:
            try:
                context.load_cert_chain(self.cert, self.key, self._password)
            except OSError as error:
                raise ValueError(
                    f"{self.stem}_CERT and {self.stem}_KEY must name a PEM certificate and its "
                    f"key, and an encrypted key needs the right {self.stem}_KEY_PASSWORD "
                    f"({error.strerror})."
                ) from None
        return context

    def redis_options(self) -> dict[str, Any]:
        self.context()  # redis-py takes only paths, and would blame the server for a bad one.
        return {
            "ssl_ca_certs": self.ca,
            "ssl_certfile": self.cert,
            "ssl_keyfile": self.key,
            "ssl_password": self._password,
            "ssl_check_hostname": True,
        }

    def _password(self) -> str:
        # Never None, or OpenSSL would ask on the terminal.
        return self.key_password.get_secret_value() if self.key_password else ""
