"""Where rows come from."""

from research.sources.base import Placement, Request, Source
from research.sources.collector import Collector
from research.sources.idle import NoRows
from research.sources.workers import Workers

__all__ = ["Collector", "NoRows", "Placement", "Request", "Source", "Workers"]
