"""The console's static files, and what every route has: a size limit, headers and error pages."""

from __future__ import annotations

import logging
from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from redis import RedisError, ResponseError
from starlette.exceptions import HTTPException

from lowtide.admin.accounts import whom_it_sees
from lowtide.invalid import pydantic_fault, renamed
from lowtide.kafka.writer import NotWritten, Unconfirmed
from lowtide.monitoring.logs import describe
from lowtide.store import UnusableState

from ..pages import render
from .editing import ending_turns
from .field_labels import field_labels
from .submissions import Handler, answer_once

logger = logging.getLogger(__name__)

MAX_FORM_BYTES = 100_000
_UNSAVED = "Nothing was saved. "
_UNKNOWN = "It is not known whether that was saved, so look before you do it again. "
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class _PageRoute(APIRoute):
    def problem(self, status: int, message: str, note: str = "") -> Response:
        return problem_page(status, message, note)

    def get_route_handler(self) -> Handler:
        is_form = "POST" in (self.methods or ())
        route = partial(ending_turns, super().get_route_handler())
        handle = partial(self._answer, route, _UNKNOWN if is_form else "")
        if is_form:
            # Wrapped again, because looking for an earlier answer can fail too.
            handle = partial(self._answer, partial(answer_once, handle=handle), _UNSAVED)

        async def guarded(request: Request) -> Response:
            response = _size_refusal(request) or await handle(request)
            response.headers.update(_HEADERS)
            return response

        return guarded

    async def _answer(self, handle: Handler, outcome: str, request: Request) -> Response:
        """`outcome` says what has become of a form if a server is lost during `handle`."""
        try:
            return await handle(request)
        except HTTPException as error:
            detail = error.detail
            if error.status_code == 422:
                detail = renamed(detail, await _labels(request))
            elif error.status_code == 404 and (limit := getattr(request.state, "limit", None)):
                # A notification may have led here, and must not be taken for a withdrawal.
                detail += f" You see {whom_it_sees(limit)}, so ask an administrator."
            response = self.problem(error.status_code, detail, await _note(request))
            response.headers.update(error.headers or {})
            return response
        except RequestValidationError as error:
            name = error.errors()[0]["loc"][1]
            label = (await _labels(request)).get(name, f"“{name}”")
            fault = pydantic_fault([each for each in error.errors() if each["loc"][1] == name])
            unsaved = _UNSAVED if request.method == "POST" else ""
            return self.problem(422, f"{unsaved}{label} {fault}.", await _note(request))
        except (ConnectionError, RedisError, UnusableState) as error:
            logger.warning("A page got 503. %s", describe(error))
            return self.problem(503, _outage(error, outcome), await _note(request))


def _outage(error: Exception, outcome: str) -> str:
    if isinstance(error, NotWritten | Unconfirmed):
        outcome = _UNSAVED if isinstance(error, NotWritten) else _UNKNOWN
        cause = "Kafka does not answer as it should"
    elif isinstance(error, RedisError) and not isinstance(error, ResponseError):
        cause = "Redis does not answer"
    else:
        cause = "the server's log says why"
    return (
        f"{outcome}The study cannot be reached just now: {cause}. New alerts may be waiting. "
        "Try again soon, and if this lasts, tell whoever runs Lowtide."
    )


class _ParticipantRoute(_PageRoute):
    def problem(self, status: int, message: str, note: str = "") -> Response:
        """Log the message, which is written for staff, and show the participant a plain page."""
        logger.warning("A consent page got %d. %s", status, message)
        return HTMLResponse(render("consent/outcome.html", outcome="failed"), status)


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute, default_response_class=HTMLResponse)


def participant_router() -> APIRouter:
    """Return a router for pages that a participant reads."""
    return APIRouter(route_class=_ParticipantRoute, default_response_class=HTMLResponse)


def problem_page(status: int, message: str, note: str = "") -> Response:
    page = render("console/problem.html", user_request=None, message=message, note=note)
    return HTMLResponse(page, status, _HEADERS)


def _size_refusal(request: Request) -> Response | None:
    """Return an error page for a form that is too large or of unknown length, or else None.

    This must come first, because FastAPI reads a form before it checks who sent it.
    """
    if "transfer-encoding" in request.headers:
        return problem_page(411, "Send the form with its length.")
    if int(request.headers.get("content-length", 0)) > MAX_FORM_BYTES:
        return problem_page(413, f"A form may have {MAX_FORM_BYTES:,} bytes.")
    return None


async def _labels(request: Request) -> dict[str, str]:
    return field_labels(request.url.path, [*request.query_params, *await request.form()])


async def _note(request: Request) -> str:
    """Return what a reviewer wrote, so that a failure does not lose it."""
    is_ours = request.headers.get("sec-fetch-site") == "same-origin"
    try:
        return str((await request.form()).get("note", "")) if is_ours else ""
    except (HTTPException, RuntimeError):  # The form itself is what could not be read.
        return ""


def static_router() -> APIRouter:
    router = page_router()

    def serve(media_type: str, name: str, *appended: str) -> None:
        @router.get(f"/static/{name}", response_class=Response)
        def static_file() -> Response:
            return Response("".join(map(render, (name, *appended))), media_type=media_type)

    serve("text/css", "console.css", "words.css")
    for script in ("live.js", "forms.js", "system.js"):
        serve("text/javascript", script)
    return router
