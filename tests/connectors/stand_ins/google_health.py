"""A stand-in for Google's consent page, token endpoints and Health API, on loopback.

    with GoogleHealthStandIn() as google:
        google.add_steps("u1", time_ms, 40)
        account = google.account("u1")  # Or choose "Account" and press "Allow" in a browser.

Every request to the API, and every answer, is checked against Google's discovery document.
"""

import json
import re
import secrets
import threading
from base64 import urlsafe_b64encode
from collections import defaultdict, deque
from datetime import datetime
from hashlib import sha256
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

from lowtide.connectors.connector import Account
from lowtide.events.inputs import milliseconds, moment

CLIENT_ID, CLIENT_SECRET = "study.apps.example", "stand-in-client-secret"
_SCOPE = "https://www.googleapis.com/auth/googlehealth.{}.readonly"
SCOPES = {
    "steps": _SCOPE.format("activity_and_fitness"),
    "sleep": _SCOPE.format("sleep"),
    "heart_rate": _SCOPE.format("health_metrics_and_measurements"),
}
_FILTERED_BY = {
    "steps": "steps.interval.start_time",
    "sleep": "sleep.interval.end_time",
    "heart_rate": "heart_rate.sample_time.physical_time",
}
_FORMATS = {
    "int64": r"-?\d+",
    "google-duration": r"-?\d+(\.\d+)?s",
    "google-datetime": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z",
}
_RECONCILE = re.compile(r"/v4/users/me/dataTypes/(steps|sleep|heart-rate)/dataPoints:reconcile")
_DISCOVERY = json.loads(Path(__file__).with_name("google_health_v4.json").read_text())


def validate(value, schema):
    """Assert that `value` has only the fields, types, formats and names that `schema` allows."""
    schema = _DISCOVERY["schemas"][schema["$ref"]] if "$ref" in schema else schema
    kinds = {"object": dict, "array": list, "string": str, "boolean": bool, "integer": int}
    assert isinstance(value, kinds[schema["type"]]), value
    if isinstance(value, dict):
        for key, inner in value.items():
            assert key in schema["properties"], key
            validate(inner, schema["properties"][key])
    elif isinstance(value, list):
        for inner in value:
            validate(inner, schema["items"])
    elif isinstance(value, str):
        assert value in schema.get("enum", [value]), value
        assert re.fullmatch(_FORMATS.get(schema.get("format"), ".*"), value), value


def _fits(path, query, method):
    pattern = re.sub(r"{\w+}", "[^/]+", method["flatPath"])
    return re.fullmatch(f"/{pattern}", path) and query.keys() <= method["parameters"].keys()


def _stamp(time):
    return moment(time).isoformat().replace("+00:00", "Z")


def _interval(start, end):
    offsets = {"startUtcOffset": "0s", "endUtcOffset": "0s"}
    return {"startTime": _stamp(start), "endTime": _stamp(end), **offsets}


def _error(code, status, reason=""):
    details = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason}]
    return code, {"error": {"code": code, "message": status, "status": status, "details": details}}


class GoogleHealthStandIn:
    """Times are Unix milliseconds. Adding at the same time, or under the same id, is an edit."""

    def __init__(self, page_size=10_000, every_minutes=15):
        self.page_size, self.every_minutes = page_size, every_minutes
        self.empty_pages = False
        """Whether a page with only a token comes before each page of points."""
        self.rotates_tokens = False
        self.without_profile = set()
        self.requests = []
        """The path and the user of each request to the API."""
        self.revoked = []
        """The users whose grants were ended through the revocation endpoint."""
        self._points = defaultdict(dict)
        self._codes, self._refresh, self._access = {}, {}, {}
        self._faults, self._invalid, self._lock = deque(), [], threading.RLock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {"LOWTIDE_GOOGLE_CLIENT_SECRET": CLIENT_SECRET}

    @property
    def settings(self):
        urls = {f"{name}_url": f"{self.url}/{name}" for name in ("consent", "token", "revoke")}
        plain = {"client_id": CLIENT_ID, "every_minutes": self.every_minutes}
        return {**plain, "api_url": self.url, **urls}

    @property
    def study_toml(self):
        lines = (f"{key} = {json.dumps(value)}\n" for key, value in self.settings.items())
        return "[connect.google_health]\n" + "".join(lines)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        assert not self._invalid

    def account(self, user, sources=tuple(SCOPES)):
        """Return an account as if its owner had consented."""
        token = self._issue(self._refresh, (user, [SCOPES[source] for source in sources]))
        return Account(user, "shares " + ", ".join(sources).replace("_", " "), token=token)

    def add_steps(self, user, time, count, seconds=60):
        steps = {"interval": _interval(time, time + seconds * 1000)}
        steps |= {"count": str(count)} if count else {}
        self.put(user, "steps", time, time, {"steps": steps})

    def add_heart_rate(self, user, time, bpm):
        when = {"physicalTime": _stamp(time), "utcOffset": "0s"}
        reading = {"sampleTime": when, "beatsPerMinute": str(bpm)}
        self.put(user, "heart_rate", time, time, {"heartRate": reading})

    def add_sleep(self, user, log_id, start, stages=(("LIGHT", 480),), staged=True):
        """`stages` are each a type and its minutes. Unless `staged`, only their span is told."""
        end, parts = start, []
        for name, minutes in stages:
            parts.append({"type": name, **_interval(end, end + minutes * 60_000)})
            end += minutes * 60_000
        sleep = {"interval": _interval(start, end), "updateTime": _stamp(end)}
        sleep |= {"stages": parts} if staged else {"metadata": {"processed": False}}
        name = f"users/{user}/dataTypes/sleep/dataPoints/{log_id}"
        self.put(user, "sleep", log_id, end, {"dataPointName": name, "sleep": sleep})

    def put(self, user, source, key, time, point):
        with self._lock:
            self._points[user, source][key] = time, point

    def delete(self, user, source, key):
        """Remove a point by its time, or a sleep by its id."""
        with self._lock:
            del self._points[user, source][key]

    def fail(self, status, retry_after=None, *, after=0, path="/v4", body=None):
        """Answer one request under `path` with `status`, once `after` others have passed."""
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        answer = status, _error(status, "FAULT")[1] if body is None else body, headers
        self._faults.extend([(path, None)] * after + [(path, answer)])

    def expire_access_tokens(self):
        with self._lock:
            self._access.clear()

    def end_grant(self, user):
        """Do as the person does who removes the study from their Google account."""
        with self._lock:
            for tokens in (self._refresh, self._access):
                for token in [token for token, (owner, _) in tokens.items() if owner == user]:
                    del tokens[token]

    def answer(self, method, path, fields, bearer):
        one = {key: values[0] for key, values in fields.items()}
        with self._lock:
            is_next = self._faults and path.startswith(self._faults[0][0])
            if is_next and (fault := self._faults.popleft()[1]):
                return fault
            match method, path:
                case "GET", "/consent":
                    return self._consent_page(one)
                case "POST", "/consent":
                    return self._decide(one, fields.get("granted", []))
                case "POST", "/token":
                    return self._token(one)
                case "POST", "/revoke":
                    return self._revoke(one)
            return self._api(path, one, bearer)

    def _issue(self, tokens, grant):
        with self._lock:
            tokens[token := f"token-{secrets.token_urlsafe()}"] = grant
        return token

    def _consent_page(self, query):
        needed = {"client_id": CLIENT_ID, "response_type": "code", "code_challenge_method": "S256"}
        scopes = query.get("scope", "").split()
        if not (needed.items() <= query.items() and scopes and {*scopes} <= {*SCOPES.values()}):
            return 400, "<h1>Error 400: invalid_request</h1>"
        hidden = "".join(
            f'<input type="hidden" name="{escape(key)}" value="{escape(value)}">'
            for key, value in query.items()
        )
        boxes = "".join(
            f'<label><input type="checkbox" name="granted" value="{scope}" checked>{name}</label>'
            for name, scope in SCOPES.items()
            if scope in scopes
        )
        user = next((user for user, _ in self._points), "u1")
        return 200, (
            '<!doctype html><html lang="en"><title>Stand-in</title><h1>Share your data?</h1>'
            f'<form method="post" action="/consent">{hidden}{boxes}'
            f'<label>Account <input name="user" value="{escape(user)}"></label>'
            '<button name="decision" value="allow">Allow</button>'
            '<button name="decision" value="deny">Cancel</button></form>'
        )

    def _decide(self, form, granted):
        result = {"error": "access_denied"}
        if form["decision"] == "allow" and granted:
            result = {"code": self._issue(self._codes, (form, granted)), "scope": " ".join(granted)}
        query = urlencode({**result, "state": form["state"]})
        return 302, "", {"Location": f"{form['redirect_uri']}?{query}"}

    def _token(self, form):
        if (form.get("client_id"), form.get("client_secret")) != (CLIENT_ID, CLIENT_SECRET):
            return 401, {"error": "invalid_client"}
        if form["grant_type"] == "refresh_token":
            grant, lasts = self._refresh.get(form["refresh_token"]), self.rotates_tokens
            if lasts:
                self._refresh.pop(form["refresh_token"], None)
        else:
            asked, granted = self._codes.pop(form["code"], ({}, []))
            proof = urlsafe_b64encode(sha256(form.get("code_verifier", "").encode()).digest())
            given = proof.decode().rstrip("="), form["redirect_uri"]
            fits = given == (asked.get("code_challenge"), asked.get("redirect_uri"))
            grant = (asked["user"], granted) if fits else None
            lasts = asked.get("access_type") == "offline"
        if grant is None:
            return 400, {"error": "invalid_grant", "error_description": "Bad Request"}
        answer = {"access_token": self._issue(self._access, grant), "scope": " ".join(grant[1])}
        answer |= {"refresh_token": self._issue(self._refresh, grant)} if lasts else {}
        return 200, {**answer, "expires_in": 3599, "token_type": "Bearer"}

    def _revoke(self, form):
        if form.get("token") not in self._refresh:
            return 400, {"error": "invalid_token"}
        self.revoked.append(self._refresh[form["token"]][0])
        self.end_grant(self.revoked[-1])
        return 200, {}

    def _api(self, path, query, bearer):
        user, scopes = self._access.get(bearer, (None, []))
        self.requests.append((path, user))
        if user is None:
            return _error(401, "UNAUTHENTICATED")
        if user in self.without_profile:
            return _error(400, "FAILED_PRECONDITION", "ACCOUNT_NOT_LINKED")
        if not any(_fits(path, query, method) for method in _DISCOVERY["methods"].values()):
            self._invalid.append((path, query))
        if path == "/v4/users/me/identity":
            return self._valid({"name": "users/me/identity", "healthUserId": user}, "Identity")
        if not (match := _RECONCILE.fullmatch(path)):
            return _error(404, "NOT_FOUND")
        source = match[1].replace("-", "_")
        if SCOPES[source] not in scopes:
            return _error(403, "PERMISSION_DENIED", "ACCESS_TOKEN_SCOPE_INSUFFICIENT")
        return self._page(user, source, query)

    def _page(self, user, source, query):
        name = re.escape(_FILTERED_BY[source])
        span = re.fullmatch(f'{name} >= "(.+)" AND {name} < "(.+)"', query.get("filter", ""))
        if not span:
            return _error(400, "INVALID_ARGUMENT")
        low, high = (milliseconds(datetime.fromisoformat(time)) for time in span.groups())
        if low >= high:
            return _error(400, "INVALID_ARGUMENT")
        held = self._points.get((user, source), {}).values()
        found = sorted((pair for pair in held if low <= pair[0] < high), key=lambda p: -p[0])
        most = 25 if source == "sleep" else 10_000
        size = min(int(query.get("pageSize", 1440)), most, self.page_size)
        token = query.get("pageToken", "0")
        first, page = int(token.rstrip("+")), {}
        if self.empty_pages and not token.endswith("+"):
            page["nextPageToken"] = f"{first}+"
        elif found[first:]:
            page["dataPoints"] = [point for _, point in found[first : first + size]]
            page |= {"nextPageToken": str(first + size)} if found[first + size :] else {}
        return self._valid(page, "ReconcileDataPointsResponse")

    def _valid(self, answer, schema):
        try:
            validate(answer, {"$ref": schema})
        except AssertionError as error:
            self._invalid.append(error)
        return 200, answer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._serve(urlsplit(self.path).query)

    def do_POST(self):
        self._serve(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())

    def _serve(self, fields):
        bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        status, body, *headers = self.server.stand_in.answer(
            self.command, urlsplit(self.path).path, parse_qs(fields), bearer
        )
        is_page = isinstance(body, str)
        content = (body if is_page else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if is_page else "application/json")
        self.send_header("Content-Length", str(len(content)))
        for name, value in dict(*headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
