"""Requests as the AWARE clients build them, and a running `lowtide serve` to send them to."""

import json
import re
import time
from contextlib import contextmanager
from urllib.parse import urlencode

import httpx

from lowtide.local.children import Child
from tests.studies import LOWTIDE

TOKEN, KEY = "token-of-the-study-0123", "key-of-the-phones-4567"
SECRETS = {"LOWTIDE_GATEWAY_TOKEN": TOKEN, "LOWTIDE_AWARE_KEY": KEY}
BEARER = {"Authorization": f"Bearer {TOKEN}"}
STUDY = f"/index.php/1/{KEY}"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def android(device, rows):
    """AwareSyncAdapter.syncBatch: times and `double_` columns are numbers, the rest text."""

    def cell(name, value):
        if name == "timestamp" or "double" in name:
            return value
        return "" if value is None else str(value)

    rows = [{"device_id": device} | {k: cell(k, v) for k, v in row.items()} for row in rows]
    return {
        "content": urlencode({"device_id": device, "data": json.dumps(rows)}),
        "headers": FORM | {"User-Agent": "Dalvik/2.1.0 (Linux; U; Android 9)"},
    }


def ios(device, rows):
    """SyncExecutor.syncWithData: the JSON follows `data=` with no escaping."""
    rows = [{"device_id": device} | row for row in rows]
    return {
        "content": f"device_id={device}&data={json.dumps(rows)}",
        "headers": FORM | {"User-Agent": "AWARE/1 CFNetwork/1240.0.4 Darwin/20.6.0"},
    }


@contextmanager
def serving(environment, log):
    with Child([*LOWTIDE, "serve", "--port", "0"], environment, log) as child:
        while not (address := re.search(r"Listening on (\S+)\n", log.read_text())):
            assert child.alive, log.read_text()
            time.sleep(0.05)
        with httpx.Client(base_url=address[1], timeout=60, trust_env=False) as client:
            yield client
