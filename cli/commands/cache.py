from dataclasses import asdict
from datetime import datetime

import typer

from ic_tool.commands.notation import show_bytes
from ic_tool.commands.settings import Settings

from .. import options as o
from ..results import show_facts
from .shared_flags import with_settings

app = typer.Typer(help="List or clear the cached features.")


@app.command("list")
@with_settings("cache")
def list_entries(settings: Settings, as_json: o.Json = False) -> None:
    """Show what is cached, most recently used first."""
    from ic_tool.commands.resources import feature_cache

    cache = feature_cache(settings)
    entries = cache.entries()
    size = sum(entry.size for entry in entries)
    pairs = [("Folder", str(cache.directory)), ("Size", f"{show_bytes(size)} of {show_bytes(cache.capacity)}")]
    pairs += [
        (f"{datetime.fromtimestamp(entry.last_used):%Y-%m-%d %H:%M}", f"{show_bytes(entry.size):>10}  {entry.label}")
        for entry in entries
    ]
    show_facts("cache", {"size": size, "entries": [asdict(entry) for entry in entries]}, pairs, as_json)


@app.command()
@with_settings("cache")
def clear(settings: Settings, as_json: o.Json = False) -> None:
    """Remove every cached feature, and nothing else in the folder."""
    from ic_tool.commands.resources import feature_cache

    cache = feature_cache(settings)
    size = sum(entry.size for entry in cache.entries())
    cache.clear()
    show_facts("cache", {"freed": size}, [("Freed", show_bytes(size))], as_json)
