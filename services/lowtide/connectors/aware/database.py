"""The queries on AWARE's database, in either layout, and what their failures mean to staff."""

from __future__ import annotations

import re
import ssl
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
import pymysql
from pymysql.constants import CR, ER

from lowtide.config.connectors import AwareSettings
from lowtide.importers.aware.records import Record, cells_in, column_names
from lowtide.importers.tables import Table
from lowtide.importers.tabular.cells import plain

from ..connector import NeedsAttention, PollError, ServiceDown

_CONNECT_S, _REPLY_S = 10, 60
_CELL_CHARACTERS = 65_535
_DEVICE = "LEFT(CONVERT(device_id USING utf8mb4), 256)"
_WRITES = re.compile(r"GRANT [^`]*\b(ALL|INSERT|UPDATE|DELETE|DROP|ALTER)\b[^`]* ON ")
_NO_ACCESS = (
    "AWARE's database refused the user. Check `user`, `database` and `tls` under [connect.aware], "
    "LOWTIDE_AWARE_DATABASE_PASSWORD, and that the user has been granted SELECT."
)
_DENIALS = (
    ER.ACCESS_DENIED_ERROR,
    ER.DBACCESS_DENIED_ERROR,
    ER.TABLEACCESS_DENIED_ERROR,
    ER.COLUMNACCESS_DENIED_ERROR,
    ER.HOST_NOT_PRIVILEGED,
    ER.BAD_DB_ERROR,
)


class Database:
    """One connection, on which every query sees what has been committed by then."""

    def __init__(self, connection: pymysql.Connection[Any]) -> None:
        self._connection = connection

    def query(self, sql: str, *values: object) -> Sequence[tuple[Any, ...]]:
        with self._connection.cursor() as cursor:
            cursor.execute(sql, values)
            rows: Sequence[tuple[Any, ...]] = cursor.fetchall()
        return rows

    def tables(self, wanted: dict[str, Table]) -> list[StoredTable]:
        """Return those of the wanted tables that the user can see, in the same order."""
        columns = defaultdict(set)
        for name, column in self.query(
            "SELECT table_name, column_name FROM information_schema.columns "
            "WHERE table_schema = DATABASE() AND table_name IN %s",
            list(wanted),
        ):
            columns[name].add(column.lower())
        return [
            StoredTable(self, name, table, frozenset(columns[name]))
            for name, table in wanted.items()
            if name in columns
        ]

    def may_write(self) -> bool:
        return any(_WRITES.match(grant) for (grant,) in self.query("SHOW GRANTS"))


@dataclass(frozen=True)
class StoredTable:
    """A table on the server. Only names that Lowtide defines are put into its queries."""

    database: Database
    name: str
    table: Table
    columns: frozenset[str]

    def lacking(self) -> list[str]:
        """Return the columns without which it cannot be read."""
        keys = [name for name in ("_id", "device_id") if name not in self.columns]
        if "data" in self.columns:
            return keys
        return keys + self.table.missing([plain(name) for name in self.columns])

    def last_id(self) -> int:
        return int(self.database.query(f"SELECT MAX(_id) FROM `{self.name}`")[0][0] or 0)

    def count(self, first: int, last: int) -> int:
        sql = f"SELECT COUNT(*) FROM `{self.name}` WHERE _id BETWEEN %s AND %s"
        return int(self.database.query(sql, first, last)[0][0])

    def next_id(self, first: int) -> int | None:
        """Return the least id from `first` on that has a row."""
        sql = f"SELECT MIN(_id) FROM `{self.name}` WHERE _id >= %s"
        found: int | None = self.database.query(sql, first)[0][0]
        return found

    def devices(self, first: int, last: int) -> list[str]:
        sql = f"SELECT DISTINCT {_DEVICE} FROM `{self.name}` WHERE _id BETWEEN %s AND %s"
        return [device for (device,) in self.database.query(sql, first, last) if device]

    def rows(
        self,
        first: int,
        last: int,
        limit: int,
        devices: Sequence[str] | None = None,
        *,
        from_end: bool = False,
    ) -> list[Record]:
        """Return up to `limit` rows from one end of a range of ids, of some devices or of all."""
        names = [name for name in (*column_names(self.table), "data") if name in self.columns]
        cells = ", ".join(f"LEFT(CONVERT(`{n}` USING utf8mb4), {_CELL_CHARACTERS})" for n in names)
        whose = "" if devices is None else "AND device_id IN %s"
        found = self.database.query(
            f"SELECT _id, {_DEVICE}, {cells} FROM `{self.name}` "
            f"WHERE _id BETWEEN %s AND %s {whose} ORDER BY _id {'DESC' if from_end else 'ASC'} "
            f"LIMIT {limit}",
            *(first, last, *([] if devices is None else [devices])),
        )
        return [
            self._record(row[0], row[1] or "", dict(zip(names, row[2:], strict=True)))
            for row in found
        ]

    def _record(self, row_id: int, device: str, cells: dict[str, Any]) -> Record:
        if data := cells.pop("data", None):  # AWARE Micro keeps the phone's row as it came.
            uploaded = cells_in(data)
            cells |= {name: uploaded[name] for name in column_names(self.table) if name in uploaded}
        cells["device_id"] = device
        return Record(row_id, cells, msgspec.json.encode(cells).decode())


def tls_context(settings: AwareSettings) -> ssl.SSLContext | None:
    """Return what checks the server's chain and name. Raises ValueError for a bad `ca_file`."""
    try:
        return ssl.create_default_context(cafile=settings.ca_file) if settings.tls else None
    except OSError as error:
        raise ValueError(
            f"`ca_file` under [connect.aware] must name PEM certificates ({error.strerror})."
        ) from None


@contextmanager
def connected(
    settings: AwareSettings, password: str, tls: ssl.SSLContext | None
) -> Iterator[Database]:
    """Open a session that cannot write. Every failure of the server becomes a PollError."""
    try:
        connection = pymysql.connect(
            host=settings.host,
            port=settings.port,
            database=settings.database,
            user=settings.user,
            password=password.encode(),  # PyMySQL would take text as Latin-1.
            ssl=tls,
            ssl_disabled=tls is None,
            autocommit=True,
            init_command="SET SESSION TRANSACTION READ ONLY",
            connect_timeout=_CONNECT_S,
            read_timeout=_REPLY_S,
            write_timeout=_REPLY_S,
        )
        with closing(connection):
            yield Database(connection)
    except pymysql.MySQLError as error:
        raise _explained(error) from None


def _explained(error: pymysql.MySQLError) -> PollError:
    """Return the error for staff. It leaves out the server's words, which may name a device."""
    code = error.args[0] if error.args and isinstance(error.args[0], int) else 0
    if code in _DENIALS:
        return NeedsAttention(_NO_ACCESS)
    if code == CR.CR_SSL_CONNECTION_ERROR:
        return NeedsAttention(
            "AWARE's database does not offer TLS. Turn it on there, or on a network that you "
            "trust set `tls = false` under [connect.aware]."
        )
    if isinstance(cause := error.__context__, ssl.SSLCertVerificationError):
        return NeedsAttention(
            f"The certificate of AWARE's database is not trusted ({cause.verify_message}). "
            "Check `host` and `ca_file` under [connect.aware]."
        )
    return ServiceDown(
        f"AWARE's database failed or did not answer (MySQL error {code}). "
        "If this lasts, check the server, and `host` and `port` under [connect.aware]."
    )
