"""Sorts the failures that reach us only as a cloud's words, or as the answer of a Kubernetes API server."""

import re

from nodescaler.cluster.inventory import FailureKind
from nodescaler.kube.client import ApiError, BadCredentials, WriteRefused
from nodescaler.providers.protocol import AnswerLost, ProviderError, TargetMoved

_SIGNS: dict[FailureKind, str] = {
    "Throttled": r"throttl|rate.?limit|request.?limit|rate exceeded|too.?many.?requests",
    "Quota": r"quota|limit.?exceeded",
    "StockOut": (
        r"stock.?out|sold.?out|out.?of.?(stock|capacity|resources)|(insufficient|no\b|not enough).{0,24}capacity"
        r"|pool.exhausted|allocation.?failed|sku.?not.?available|resource.unavailable|no valid host"
    ),
}


def kind_of(text: str, otherwise: FailureKind = "Error") -> FailureKind:
    return next((kind for kind, signs in _SIGNS.items() if re.search(signs, text, re.IGNORECASE)), otherwise)


def from_api(error: ApiError, doing: str, *, writes: bool = False) -> ProviderError:
    message = f"cannot {doing}: {error}"
    refused = isinstance(error, WriteRefused | BadCredentials) or 400 <= error.status < 500
    if writes and not refused:
        return AnswerLost(message)
    if error.status == 409:
        return TargetMoved(message)
    return ProviderError(message, "Throttled" if error.status == 429 else "Error")
