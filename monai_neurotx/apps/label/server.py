"""Starting MONAI Label's server with the app."""

import json
import os
import socket
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from monai_neurotx.apps.label.workspace import Workspace
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.files import write_text
from monai_neurotx.utils.stopping import stop_plainly

# MONAI Label finds an app by this file, and writes its log beside it.
MAIN = "from monai_neurotx.apps.label.app import NeurotxApp\n"
INSTALL = (
    "MONAI Label is not installed. Install monai_neurotx with its [label] extra, and then run: "
    "pip install --no-deps monailabel==0.8.5 pydicom-seg"
)


def serve(texts: dict[str, str], host: str, port: int) -> None:
    """Prepare the scans, then answer requests until Ctrl-C. `texts` are the command's other settings."""
    stop_plainly()
    if not all(map(find_spec, ("monailabel", "pydicom_seg", "fastapi"))):
        raise InputError(INSTALL)
    workspace = Workspace(texts)
    with _listen(host, port) as listener:  # first, so that a port in use is known before any long work
        name = f"[{host}]" if ":" in host else host
        url = f"http://{name}:{listener.getsockname()[1]}"
        workspace.take_stock()
        write_text(workspace.folder / "app" / "main.py", MAIN)
        # MONAI Label reads these when it is imported, here and in the processes that it starts.
        os.environ["MONAI_LABEL_APP_DIR"] = str(workspace.folder / "app")
        os.environ["MONAI_LABEL_STUDIES"] = str(workspace.dataset_dir)
        os.environ["MONAI_LABEL_APP_CONF"] = json.dumps(workspace.texts)
        os.environ.setdefault("MONAI_LABEL_SESSION_PATH", str(workspace.folder / "app" / "sessions"))
        os.environ.setdefault("PYTHONPATH", "")
        _run(workspace, listener, url)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another port or host."
        ) from error


def _run(workspace: Workspace, listener: socket.socket, url: str) -> None:
    from monailabel.config import settings

    # Its default lets every web page that the user opens read the scans. This cannot go through the
    # environment: MONAI Label's training process fails to start when it finds origins there.
    settings.MONAI_LABEL_CORS_ORIGINS = [url]

    import uvicorn
    from monailabel.app import app as api
    from monailabel.interfaces.utils.app import app_instance
    from monailabel.utils.async_tasks.utils import stop_background_task
    from monailabel.utils.others.generic import init_log_config

    from monai_neurotx.apps.label.refusals import refuse_bad_requests

    refuse_bad_requests(api)
    _warm_up(app_instance(), url)
    log_config = init_log_config(None, str(workspace.folder / "app"), "app.log")
    with suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(api, log_config=log_config)).run([listener])
    for method in ("train", "batch_infer"):
        stop_background_task(method)


def _warm_up(app: Any, url: str) -> None:
    """Preprocess and score every scan now, since a slow request would hold up all the others."""
    datastore = app.datastore()
    model = app.served()
    ids = datastore.list_images()
    for outcome in model.survey([datastore.scan(image_id) for image_id in ids]):
        if isinstance(outcome, str):
            print(f"Cannot be used: {outcome}")
    print(
        f"{len(ids)} scans, {len(datastore.get_labeled_images())} of them labelled. "
        f"Labels and new runs are kept in {app.workspace.folder}\n"
        f"Serving {model.run.path}{model.run.caveat} at {url}",
        flush=True,
    )
