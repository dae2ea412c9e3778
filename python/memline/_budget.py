"""The budget of one test: reading its marker, and holding the test to it."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from pathlib import Path

from . import _recorder

# In the order of `memline_kind` and `memline_metric`.
_KINDS = ("heap", "mapped", "device", "pinned", "managed", "registered", "gpu", "arena", "tensor")
_ASPECTS = ("allocations", "allocated", "peak", "leaked", "stack", "lost", "growth")
_METRICS = {
    f"{kind}_{aspect}": (_ASPECTS.index(aspect), _KINDS.index(kind))
    for kind in _KINDS
    for aspect in _ASPECTS
    if aspect != "stack" and (aspect != "lost" or kind == "heap")
} | {"stack_peak": (_ASPECTS.index("stack"), 0)}
_RSS = "rss_peak"
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?b?)|b|bytes?)?", re.IGNORECASE)


class BudgetError(ValueError):
    """A marker has no meaning."""


def read(settings: Mapping[str, object]) -> dict[str, int]:
    """The limit on each metric, from the keyword arguments of a marker."""
    return {name: _limit(name, value) for name, value in settings.items()}


def _limit(name: str, value: object) -> int:
    if name.endswith("_at_peak") or name in ("stack_frame", "stack_worst_case"):
        raise BudgetError(f"`{name}` is no figure of one test; limit it in memline.toml")
    if name not in _METRICS and name != _RSS:
        nearest = difflib.get_close_matches(name, [*_METRICS, _RSS], 1)
        hint = f"did you mean `{nearest[0]}`?" if nearest else "expected one such as heap_peak or heap_growth"
        raise BudgetError(f"unknown metric `{name}`; {hint}")
    is_count = name.endswith("_allocations")
    match = _SIZE.fullmatch(str(value).strip().replace("_", ""))
    if match and not (is_count and match[0] != match[1]):
        number, prefix, suffix = match.groups(default="")
        power = " kmgt".index(prefix.lower() or " ")
        amount = Fraction(number) * (1000 if suffix.lower() == "b" else 1024) ** power
        # In much of the world, "8.192" is eight thousand.
        is_whole = amount.denominator == 1 and not (isinstance(value, str) and "." in number)
        if (prefix or is_whole) and amount < 2**64:
            return int(amount)
    expected = "a whole number, such as 1_000" if is_count else 'a size, such as 4096, "64KiB" or "1.5 MB"'
    raise BudgetError(f"`{name}` must be {expected}, not {value!r}")


def excesses(budget: Mapping[str, int], test: Callable[[], object]) -> list[str]:
    """Runs `test`, and says what it was over, or could not be held to."""
    # Explaining one excess may allocate, so growth is read first.
    names = sorted(budget.keys() - {_RSS}, key=lambda name: not name.endswith("_growth"))
    limits = [_recorder.Limit(*_METRICS[name], name != "stack_peak", budget[name]) for name in names]
    looks_at_end = any(name.endswith(("_growth", "_leaked", "_lost")) for name in names)
    if _RSS in budget:
        # This sets the kernel's high-water mark to the present RSS.
        Path("/proc/self/clear_refs").write_text("5")
        # The heap's owners are the likeliest cause.
        limits.append(_recorder.Limit(*_METRICS["heap_peak"], True, 0))
    verdicts = _recorder.measure(limits, test, looks_at_end)
    found = [f"{name}: {verdicts[n].message}" for n, name in enumerate(names) if not verdicts[n].is_within]
    if _RSS in budget and (peak := _rss_peak()) > budget[_RSS]:
        _, newline, owners = verdicts[-1].message.partition("\n")
        heading = "; the heap's peak was held by" if owners else ""
        found.append(
            f"{_RSS}: RSS peaked at {peak} bytes, over the limit of {budget[_RSS]}{heading}{newline}{owners}"
        )
    return found


def _rss_peak() -> int:
    lines = Path("/proc/self/status").read_bytes().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(b"VmHWM:")) << 10
