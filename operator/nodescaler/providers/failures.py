"""Tells a stock-out from a quota and from throttling, where a provider only passes on its cloud's words."""

import re

from nodescaler.cluster.inventory import FailureKind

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
