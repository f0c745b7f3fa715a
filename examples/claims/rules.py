"""What decides a claim. It is plain code: a model reads the conversation, and decides nothing."""

import hashlib
import re
from collections.abc import Iterable
from decimal import Decimal

REVIEW_FROM = Decimal(1_000)
LARGEST_COST = Decimal(1_000_000)

_APPROVALS = {"approve", "approved", "i approve", "yes"}
_REJECTIONS = {"reject", "rejected", "deny", "denied", "no"} | {
    "not approved",
    "do not approve",
    "don't approve",
}

_SCALES = {"": 1, "k": 1_000, "thousand": 1_000, "grand": 1_000, "m": 10**6, "million": 10**6}
_FIGURE = re.compile(
    r"""
    (?<![\w$€£¥]) (?<!\d[.,])                       # not the tail of a word or a number
    (?P<before> -?(?:US)?\$\ ?-? | -)?
    (?P<number> (?:\d{1,3}(?:,\d{3})+ | \d+) (?:\.\d{1,2})? )
    (?:\ ?(?P<scale> (?a: k|thousand|grand|m|million))\b)?
    (?P<after> \ ?(?:dollars?\b|usd\b|\$(?!\d)) )?
    (?![\w€£¥] | [.,]\d)
    """,
    re.VERBOSE | re.IGNORECASE,
)


def written_cost(cost: float, texts: Iterable[str]) -> Decimal | None:
    """The `cost` that a model reported, if the claimant did write it in one of `texts`.

    A model that is asked for a number tends to supply one, and a small one would be paid.
    """
    amount = Decimal(str(cost))
    return amount if any(amount in _amounts_in(text) for text in texts) else None


def _amounts_in(text: str) -> set[Decimal]:
    """The sums that are marked as dollars or, if there are none, all the figures."""
    figures, dollars = set(), set()
    for found in _FIGURE.finditer(text):
        before, number, scale, after = found.groups("")
        amount = Decimal(number.replace(",", "")) * _SCALES[scale.lower()]
        amount = -amount if "-" in before else amount
        figures.add(amount)
        if "$" in before or after:
            dollars.add(amount)
    return dollars or figures


def is_plausible(cost: Decimal) -> bool:
    return 0 < cost <= LARGEST_COST


def needs_review(cost: Decimal) -> bool:
    return cost >= REVIEW_FROM


def read_verdict(text: str) -> bool | None:
    """Whether a reviewer approves, or None if that is unclear.

    The whole answer must match. Looking for "approve" inside it would pass "not approved".
    """
    words = " ".join(text.lower().replace("\u2019", "'").split()).rstrip(".!")
    return True if words in _APPROVALS else False if words in _REJECTIONS else None


def reference_for(session_id: str) -> str:
    """A reference that never changes. It is safe to quote, since it does not reveal the id."""
    return "CLM-" + hashlib.sha256(session_id.encode()).hexdigest()[:12].upper()
