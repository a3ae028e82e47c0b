"""The protocol of the AWARE clients for Android and iOS: joining a study, and syncing tables."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import SecretStr
from starlette.types import Receive, Scope, Send

from lowtide.config.connectors import AwareSettings

from .requests import Receipt, is_secret, read_body, unavailable_as_503
from .uploads import Uploads

# The first is the form that AWARE's own dashboard hands out. The clients only append to either.
_STUDY_URLS = ("/index.php/webservice/index/{study}/{key}", "/index.php/{study}/{key}")
# iOS appends its JSON as it is, so a & or + in there is no part of the form.
_UNESCAPED_FORM = re.compile(r'device_id=(?P<device_id>[^&]*)&data=(?P<data>\[\s*\{\s*".*)', re.S)
_MAX_FORM_FIELDS = 20

_SETTINGS = {
    "status_screen": "true",
    "status_calls": "true",
    "status_bluetooth": "true",
    "status_location_gps": "true",
    "status_location_network": "true",
    "status_battery": "true",
    "status_messages": "true",
    "status_applications": "true",
    "status_plugin_google_activity_recognition": "true",
    "status_plugin_ios_activity_recognition": "true",
    "status_timezone": "true",
    "status_webservice": "true",
    "frequency_webservice": "30",  # Minutes.
    # Without these, iOS uploads only on Wi-Fi while charging. The plugin applies the other two.
    "status_plugin_basic_settings": "true",
    "webservice_wifi_only": "false",
    "webservice_charging": "false",
    # With both, Android deletes the rows that got a 200 and never asks where to resume.
    "webservice_simple": "true",
    "webservice_remove_data": "true",
}


def aware_router(
    secret: SecretStr | None, study_name: str, uploads: Uploads, aware: AwareSettings | None = None
) -> APIRouter:
    sensing = _SETTINGS | _question_settings(aware or AwareSettings())

    async def check_key(key: str) -> None:
        if not is_secret(key, secret):
            raise HTTPException(403, "This is not the study's key.")

    router, routes, keyed = APIRouter(), APIRouter(), [Depends(check_key)]

    @router.get("/index.php/webservice/client_get_study_info/{key}", dependencies=keyed)
    async def describe() -> dict[str, str]:
        return {
            "study_name": study_name,
            "study_description": "Records screen and app use, calls and text messages (never their "
            "content), nearby Bluetooth devices, location, physical activity, battery and "
            "time zone.",
            "researcher_first": "The study's",
            "researcher_last": "staff",
            "researcher_contact": "See your consent form.",
        }

    @routes.post("", dependencies=keyed)
    async def join(request: Request, study: str) -> list[dict[str, Any]]:
        if "study_check" in _form(await read_body(request)):
            return [{"status": True, "config": "[]"}]  # Still running, with nothing to change.
        # Believing this header is safe: it changes only the answer to whoever sent it.
        scheme = request.headers.get("x-forwarded-proto", request.url.scheme)
        settings = sensing | {
            "study_id": study,
            "webservice_server": str(request.url.replace(scheme=scheme, query="")),
        }
        sensors = [{"setting": name, "value": value} for name, value in settings.items()]
        return [{"sensors": sensors, "plugins": []}]

    @routes.post("/{table}/create_table", dependencies=keyed)
    @routes.post("/{table}/clear_table", dependencies=keyed)
    async def do_nothing(study: str, table: str) -> Response:
        """There is no table to make, and the key that all phones share may erase nothing."""
        return Response()

    @routes.post("/{table}/latest", dependencies=keyed)
    async def latest(study: str, table: str) -> list[None]:
        """Have the phone send all that it holds. Repeats are harmless, and a gap would not be."""
        return []

    @routes.post("/{table}/insert", response_model=None)
    async def insert(request: Request, study: str, key: str, table: str) -> Receipt | Response:
        platform = _platform(request.headers.get("user-agent", ""))

        def take(body: bytes) -> Receipt:
            form = _form(body)
            if not form.get("device_id", "").strip() or "data" not in form:
                raise HTTPException(400, "Send a URL-encoded form with `device_id` and `data`.")
            return uploads.take(table, form["device_id"].strip(), form["data"], platform)

        try:
            await check_key(key)
            with unavailable_as_503():
                return await run_in_threadpool(take, await read_body(request))
        except HTTPException as error:
            if platform == "ios":
                return _BrokenOff(error.detail, error.status_code)
            raise

    for url in _STUDY_URLS:
        router.include_router(routes, prefix=url)
    return router


def _question_settings(aware: AwareSettings) -> dict[str, str]:
    settings = {"status_esm": "true"} if aware.questionnaires else {}
    if url := aware.ios_questions_url:
        settings |= {"status_plugin_ios_esm": "true", "plugin_ios_esm_config_url": url}
    return settings


class _BrokenOff(Response):
    """A response that sends its headers and then closes the connection.

    The iOS client never looks at the status of an upload. Any whole answer, even a 503, makes it
    move past those rows for good.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send(
            {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
        )


def _platform(user_agent: str) -> str | None:
    """Tell iOS from Android by the name of the HTTP library, as neither client names itself."""
    if "CFNetwork" in user_agent:
        return "ios"
    return "android" if "Dalvik" in user_agent else None


def _form(body: bytes) -> dict[str, str]:
    text = body.decode(errors="replace")
    if unescaped := _UNESCAPED_FORM.fullmatch(text):
        return unescaped.groupdict()
    try:
        return dict(parse_qsl(text, max_num_fields=_MAX_FORM_FIELDS))
    except ValueError:
        raise HTTPException(400, "The form has too many fields.") from None
