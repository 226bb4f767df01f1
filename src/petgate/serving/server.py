"""The app under uvicorn."""

import logging
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from petgate.errors import BadInput
from petgate.serving.log import log


def server_for(app: FastAPI, certificate: Path | None = None) -> uvicorn.Server:
    # uvicorn's own access log would repeat whatever a client put in the address.
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, server_header=False, ws="none", ssl_certfile=certificate
    )
    try:
        config.load()
    except OSError as error:
        raise BadInput(
            certificate or "",
            "it cannot be read as a certificate with its private key",
            "Put both in one PEM file: cat cert.pem key.pem",
        ) from error
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    return uvicorn.Server(config)
