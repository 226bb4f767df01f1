"""MLflow's errors in petgate's words. Its own repeat the address, which can hold a password."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from petgate.errors import BadInput

T = TypeVar("T")
_DECLINED = ("BAD_REQUEST", "INVALID_PARAMETER_VALUE", "RESOURCE_ALREADY_EXISTS", "RESOURCE_DOES_NOT_EXIST")
_NOT_ALLOWED = ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED")


class Unavailable(BadInput):
    """The store gave no answer. This says nothing about any model, and a write may yet have been made."""

    def adding(self, advice: str) -> "Unavailable":
        return Unavailable(self.source, self.cause, f"{self.remedy}. {advice}")


class Declined(BadInput):
    """The store answered no: a name is taken, or a thing is not there."""


def insist(writes: Callable[[], None]) -> None:
    """For writes that can be repeated: of two who add one tag or dataset at once, MLflow declines one."""
    for _ in range(2):
        with suppress(Declined):
            return writes()
    writes()


def server_address(uri: str) -> str | None:
    """Without its credentials; None for a store that is no server."""
    return re.sub("://.*@", "://", uri, flags=re.S) if uri.startswith(("http://", "https://")) else None


@dataclass(frozen=True)
class Failures:
    source: str  # what the user would have to mend
    address: str | None

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        # A malformed address is a ValueError, and a database without its driver an ImportError.
        except (MlflowException, SQLAlchemyError, OSError, ValueError, ImportError) as error:
            raise self._explain(getattr(error, "error_code", "")) from None

    def guard(self, target: T) -> T:
        """An object with the same methods, each of which raises only these errors."""
        return cast(T, _Guarded(target, self))

    def _explain(self, code: str) -> BadInput:
        if code in _DECLINED:
            return Declined(self.source, f"MLflow declined a request ({code})", "Check it, and try again")
        if code in _NOT_ALLOWED:
            cause = f"the MLflow server at {self.address} does not accept your credentials"
            return Unavailable(
                self.source, cause, "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
            )
        if self.address:
            cause = f"the MLflow server at {self.address} is down, failing or too slow"
            remedy = "Check the address, the server and its database, then run this again"
            return Unavailable(self.source, cause, remedy)
        remedy = "Check that it is reachable, writable, whole, and of this MLflow version"
        return Unavailable(self.source, "the MLflow store cannot be opened or used", remedy)


@dataclass(frozen=True)
class _Guarded:
    _target: object
    _failures: Failures

    def __getattr__(self, method: str) -> Any:
        return self._failures.explained()(getattr(self._target, method))
