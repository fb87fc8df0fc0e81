"""A status from 400 and the cause for bad requests, which MONAI Label would answer with 500 or accept."""

import json
import shutil
from collections.abc import Collection
from pathlib import Path
from types import NoneType
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import JSONResponse, Response
from monailabel.interfaces.exception import MONAILabelException
from monailabel.interfaces.utils.app import app_instance
from starlette.exceptions import HTTPException

from monai_neurotx.apps.label import training
from monai_neurotx.utils.errors import InputError, some

# The parameters that MONAI Label uses without looking at them.
KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("model", "image", "label_tag"), (str,)),
    **dict.fromkeys(("gpus", "device"), (str, NoneType)),
    **dict.fromkeys(("max_workers", "max_batch_size"), (int,)),
    "images": (str, list),
}
_WORDS = {str: "text", int: "a whole number"}
LONGEST_SUFFIX = 100  # an upload is stored under a name that ends in it


def refuse_bad_requests(api: FastAPI) -> None:
    @api.middleware("http")
    async def check_first(request: Request, answer: Any) -> Response:
        try:
            _check(request, await _parameters(request))
        except (InputError, HTTPException) as error:
            return await _refusal(request, error)
        return await answer(request)

    for kind in (InputError, MONAILabelException, HTTPException, shutil.ReadError):
        api.add_exception_handler(kind, _refusal)


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        # MONAI Label raises 500 itself only for what a request lacks, such as an image.
        error.status_code = 400 if error.status_code == 500 else error.status_code
        return await http_exception_handler(request, error)
    return JSONResponse({"detail": getattr(error, "msg", str(error))}, status_code=400)


def _object(name: str, text: Any) -> dict[str, Any]:
    try:
        # An answer could not repeat NaN.
        content = json.loads(text, parse_constant=int) if text else {}
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise InputError(f'{name} must be a JSON object, such as {{"name": 1}}, not {str(content)[:40]!r}.')
    return content


async def _parameters(request: Request) -> dict[str, Any]:
    """Those of a JSON body, or of a form's fields."""
    body = await request.body()  # which keeps it for the route
    if "json" in request.headers.get("content-type", ""):
        return _object("The body", body.strip().removeprefix(b"null"))
    found: dict[str, Any] = {}
    async with request.form() as form:
        for name, value in form.multi_items():
            if name in ("params", "info", "wsi"):
                found |= _object(name, value)
            elif not isinstance(value, str):
                suffix = "".join(Path(value.filename or "").suffixes)
                if len(suffix.encode()) > LONGEST_SUFFIX or not suffix.isprintable():
                    raise InputError(f"Cannot store a file whose name ends in {suffix[:40]!r}. Rename it.")
                if name == "label" and suffix == ".bin" and request.url.path.startswith("/infer/"):
                    raise InputError("The models take a scan and no label. Leave the label out.")
    return found


def _require(what: str, name: object, known: Collection[str]) -> None:
    if name not in [*known]:
        raise InputError(f"There is no {what} {name!r}. The server has: {some([*known]) or 'none'}.")


def _check(request: Request, given: dict[str, Any]) -> None:
    route, _, name = request.url.path.strip("/").partition("/")
    if route == "model" and request.method in ("PUT", "DELETE"):
        raise HTTPException(405, "A run's weights are never changed. Serve another run instead.")
    if request.method != "POST":
        return
    for key, kinds in KINDS.items():
        if key in given and not isinstance(given[key], kinds):
            raise InputError(f"{key} must be {_WORDS[kinds[0]]}, not {given[key]!r}.")
    app = app_instance()
    info = app.info()
    model = given.get("model", name.rpartition("/")[2])
    output = request.query_params.get("output")
    session = request.query_params.get("session_id")
    if route in ("infer", "batch"):
        _require("model", model, info["models"])
        # A model gives a file only if it explains, and never DICOM.
        if output == "dicom_seg" or (model, output) == ("classify", "image"):
            raise InputError(f"{model} has no {output} output. Leave out output={output}.")
        if session and not app.sessions().get_session(session):
            raise HTTPException(404, f"There is no session {session!r}. It may have expired: upload again.")
    elif route == "train":
        _require("trainer", model or training.NAME, info["trainers"])
        # Without a name, each trainer's settings stand under its own.
        nested = {} if name else _object(training.NAME, json.dumps(given.get(training.NAME) or {}))
        training.FineTune(app.workspace).chosen(nested | given)
    elif route == "activelearning":
        _require("strategy", given.get("strategy") or name, info["strategies"])
    elif route == "scoring" and name:
        _require("scoring method", name, info["scoring"])
