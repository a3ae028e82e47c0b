"""The console's static files, and what every route has: a size limit, headers and error pages."""

from __future__ import annotations

import logging
from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from redis import RedisError
from starlette.exceptions import HTTPException

from lowtide.admin.accounts import whom_it_sees
from lowtide.monitoring.logs import describe
from lowtide.store import UnusableState

from ..pages import render
from .submissions import Handler, answer_once

logger = logging.getLogger(__name__)

MAX_FORM_BYTES = 100_000
_UNREACHABLE = (
    "The study cannot be reached just now; the server's log says why. "
    "New alerts may be waiting. Try again soon."
)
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
        handle = partial(self._answer, super().get_route_handler())
        if "POST" in (self.methods or ()):
            # Wrapped again, because looking for an earlier answer can fail too.
            handle = partial(self._answer, partial(answer_once, handle=handle))

        async def guarded(request: Request) -> Response:
            response = _size_refusal(request) or await handle(request)
            response.headers.update(_HEADERS)
            return response

        return guarded

    async def _answer(self, handle: Handler, request: Request) -> Response:
        try:
            return await handle(request)
        except HTTPException as error:
            if error.status_code == 404 and (limit := getattr(request.state, "limit", None)):
                # A notification may have led here, and must not be taken for a withdrawal.
                error.detail += f" You see {whom_it_sees(limit)}, so ask an administrator."
            response = self.problem(error.status_code, error.detail, await _note(request))
            response.headers.update(error.headers or {})
            return response
        except RequestValidationError as error:
            first = error.errors()[0]
            return self.problem(422, f"The field “{first['loc'][1]}”: {first['msg']}.")
        except (ConnectionError, RedisError, UnusableState) as error:
            logger.warning("A page got 503. %s", describe(error))
            return self.problem(503, _UNREACHABLE, await _note(request))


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
