from typing import Annotated

import typer

from orchestrator.cli.terminal import say, show
from orchestrator.common.errors import CaseError, UsageError
from orchestrator.common.wording import plural


def cache(
    prune: Annotated[
        float | None, typer.Option(metavar="DAYS", help="Remove what has been unused for so long; 0 removes all.")
    ] = None,
) -> None:
    """Show what the cache holds."""
    from rich.filesize import decimal

    from orchestrator.system import cache_upkeep
    from orchestrator.system.cache import get_cache_folder

    if prune is not None:
        if not prune >= 0:
            raise UsageError("--prune takes a number of days, from 0")
        if (removed := cache_upkeep.prune(prune)) is None:
            raise CaseError("unavailable", "a run is using the cache, so nothing was removed; try again after it")
        say(f"removed {plural(removed[0], 'item')}, {decimal(removed[1])}")
    holdings = cache_upkeep.list_holdings()
    show(f"{get_cache_folder()}: {decimal(sum(each.bytes for each in holdings)) if holdings else 'empty'}")
    if holdings:
        show((f"{'size':>10} {'items':>7} {'longest unused':>15}", "dim"))
    for title, entries, size, idle_days in holdings:
        show(f"{decimal(size):>10} {entries:>7,} {plural(max(int(idle_days), 0), 'day'):>15}  {title}")
