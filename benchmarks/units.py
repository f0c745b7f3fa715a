"""Figures as people read them: three significant digits and a unit."""


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e6, ("µs", "ms", "s"))


def size(byte_count: float) -> str:
    return _scaled(byte_count, ("B", "kB", "MB", "GB"))


def rate(seconds_each: float) -> str:
    return f"{_rounded(1 / seconds_each)}/s"


def ratio(factor: float) -> str:
    return f"{_rounded(factor)}\N{MULTIPLICATION SIGN}"


def _scaled(value: float, units: tuple[str, ...]) -> str:
    if value < 999.5 or len(units) == 1:
        return f"{_rounded(value)} {units[0]}"
    return _scaled(value / 1000, units[1:])


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"
