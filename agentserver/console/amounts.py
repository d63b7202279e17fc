"""Counts and sums of money as text."""

from decimal import Decimal

_SMALLEST = Decimal("0.000001")


def number(count: int | Decimal) -> str:
    return f"{count:,.0f}"


def dollars(cost: Decimal | float | None) -> str:
    """A cost to the cent, or to three digits if it is small. Only nothing is shown as nothing."""
    if cost is None:
        return "no price"
    amount = Decimal(str(cost))
    if 0 < amount < _SMALLEST:
        return f"< ${_SMALLEST}"
    places = min(6, max(2, 2 - amount.adjusted())) if amount else 2
    whole, _, fraction = f"{amount:,.{places}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"
