"""Request bodies, and errors and warnings in the shape of the generation that asked."""

import logging
from typing import Any

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from workbench.errors import ValidationError, WorkbenchError
from workbench.files import clean_text
from workbench.formats.documents import parse_json

NEWER_PREFIX = "/onex/api/v1"

# The makers' clients discard warnings, so the server's log is the only place where their users see them.
_LOG = logging.getLogger("workbench.server")


async def read_body(request: Request) -> dict[str, Any]:
    """The JSON object in a request. A body past the limit is refused before it is read whole."""
    limit = request.app.state.max_body_bytes
    too_large = HTTPException(413, f"The body is past the limit of {limit:,} bytes. Raise it with --max-body-bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    try:
        document = parse_json(clean_text(body.decode("utf-8")), "The body")
    except UnicodeDecodeError:
        raise WorkbenchError("The body is not UTF-8 text. Send uncompressed JSON.") from None
    if not isinstance(document, dict):
        raise WorkbenchError("The body must be a JSON object, in braces.")
    return document


def warnings_reply(request: Request, reply: dict[str, list[str]]) -> Response:
    for warning in reply["warnings"]:
        _LOG.warning("%s", warning)
    return JSONResponse({"warnings": [_entry(request, warning, 200) for warning in reply["warnings"]]})


def error_entries(request: Request, error: BaseException) -> list[Any]:
    """An entry for each fault."""
    if isinstance(error, ValidationError):
        return [_entry(request, str(fault), 400, fault.place) for fault in error.faults]
    if isinstance(error, WorkbenchError):
        return [_entry(request, str(error), 400)]
    if isinstance(error, HTTPException):
        return [_entry(request, f"{request.method} {request.url.path}: {error.detail}", error.status_code)]
    return [_entry(request, f"The server failed with an unexpected {type(error).__name__}.", 500)]


async def error_reply(request: Request, error: Exception) -> Response:
    status = (
        error.status_code if isinstance(error, HTTPException) else 400 if isinstance(error, WorkbenchError) else 500
    )
    return JSONResponse({"errors": error_entries(request, error)}, status)


def _entry(request: Request, message: str, code: int, detail: str = "") -> Any:
    newer = request.url.path.startswith(NEWER_PREFIX)
    return {"message": message, "code": code, "detail": detail} if newer else message
