"""Reports: building them, on time or by hand, and delivering their digests."""

from liftwise.schedule.building import build_report
from liftwise.schedule.slots import Turn, send_now, take_turn

__all__ = ["Turn", "build_report", "send_now", "take_turn"]
