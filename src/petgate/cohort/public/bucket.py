"""Downloading series from IDC's S3 buckets."""

import hashlib
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from petgate.cohort.public.index import INSTALL
from petgate.cohort.public.series import PublicSeries
from petgate.errors import BadInput

_AT_ONCE = 8
_AGAIN = "Run this again: it keeps what has arrived"


class Unreachable(BadInput):
    """No other series would fare better."""


class Bucket:
    def __init__(self, endpoint: str) -> None:
        """Requests are anonymous, so no credential is looked for or sent."""
        try:
            import boto3
            from botocore import UNSIGNED
            from botocore.config import Config
        except ImportError:
            raise BadInput("fetch", "it needs boto3", INSTALL) from None
        config = Config(
            signature_version=UNSIGNED,
            defaults_mode="legacy",
            connect_timeout=10,
            retries={"mode": "standard"},
            s3={"addressing_style": "path"},
        )
        self._endpoint = endpoint
        try:
            self._client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, config=config)
        except ValueError:
            raise BadInput(endpoint, "it is not an address", "Give one that starts with https://") from None

    def download(
        self, series: PublicSeries, folder: Path, staging: Path, advance: Callable[[], None]
    ) -> None:
        """Make `folder`, whole and verified, unless it is there already.

        Args:
            series: From the index.
            folder: For its files.
            staging: Holds them until all have arrived, and so lets a killed run go on.
            advance: Called for each file.
        """
        from botocore.exceptions import BotoCoreError, ClientError
        from botocore.exceptions import ConnectionError as NoConnection

        if folder.is_dir():
            for _ in range(series.files):
                advance()
            return
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=series.bucket, Prefix=f"{series.folder}/"
            )
            listed = [
                one for page in pages for one in page.get("Contents", ()) if one["Key"].endswith(".dcm")
            ]
            if len(listed) != series.files:
                cause = f"the archive has {len(listed)} files of it, and the index says {series.files}"
                raise BadInput(series.description, cause, "Upgrade the index: pip install -U idc-index-data")
            staging.mkdir(parents=True, exist_ok=True)
            # By number, since a server's names are not to choose a path.
            for _ in pool.map(
                lambda n: self._file(series, listed[n], staging / f"{n:05}.dcm"), range(len(listed))
            ):
                advance()
        except NoConnection:
            raise Unreachable(
                self._endpoint, "it cannot be reached", f"Check the network. {_AGAIN}"
            ) from None
        except (BotoCoreError, ClientError) as error:
            raise BadInput(series.description, f"its download failed ({error})", _AGAIN) from None
        finally:
            pool.shutdown(cancel_futures=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        staging.rename(folder)

    def _file(self, series: PublicSeries, listed: dict[str, Any], path: Path) -> None:
        if not (path.is_file() and _is_intact(path.read_bytes(), listed)):
            content = self._client.get_object(Bucket=series.bucket, Key=listed["Key"])["Body"].read()
            if not _is_intact(content, listed):
                raise BadInput(series.description, "a file of it does not match its checksum", _AGAIN)
            path.write_bytes(content)


def _is_intact(content: bytes, listed: dict[str, Any]) -> bool:
    """The tag of an object that was uploaded in parts is no MD5 of it, so only its size can be checked."""
    tag = listed["ETag"].strip('"')
    return len(content) == listed["Size"] and (
        not re.fullmatch("[0-9a-f]{32}", tag)
        or hashlib.md5(content, usedforsecurity=False).hexdigest() == tag
    )
