"""Preloads a large gallery's next index on the gateways before a model switch.

The number of gateways is unknown. The switch is announced in the gallery's row, each loading
gateway increments a heartbeat counter there, and the switch proceeds once the counter stops.
A crashed gateway sends no heartbeats, and no clocks are compared.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from app.database.connection import OUTAGE_ERRORS, Database
from app.database.galleries import (
    Gallery,
    generate_switch_token,
    read_gallery_by_id,
    update_gallery,
)
from app.database.tables import galleries
from app.errors import NotFoundError
from app.runtime.periodic import PeriodicTask

_HEARTBEAT_INTERVAL_SECONDS, _MAX_MISSED_HEARTBEATS = 0.5, 7


def announce_switch(connection: sa.Connection, locked_gallery: Gallery) -> None:
    """Announce the switch. Every image and later write must have a vector of the next model."""
    if locked_gallery.next_switches is None:
        update_gallery(connection, locked_gallery, next_switches=generate_switch_token())


def wait_for_gateways(database: Database, gallery: Gallery, on_poll: Callable[[], None]) -> None:
    """Wait until heartbeats stop. Polls lock the row, so a database stall is not a timeout."""
    query = sa.select(galleries.c.loading_beats).filter_by(id=gallery.id).with_for_update()
    previous_count, missed_count = None, 0
    while missed_count < _MAX_MISSED_HEARTBEATS:
        on_poll()
        time.sleep(_HEARTBEAT_INTERVAL_SECONDS)
        with database.write() as connection:
            heartbeat_count = connection.scalar(query)
        previous_count, missed_count = (
            heartbeat_count,
            missed_count + 1 if heartbeat_count == previous_count else 0,
        )


def send_heartbeat(database: Database, next_state: Gallery) -> bool:
    """Record that this gateway is still loading. Return False if the switch was cancelled."""
    try:
        with database.write() as connection:
            update_gallery(connection, next_state, loading_beats=galleries.c.loading_beats + 1)
            states = read_gallery_by_id(connection, next_state.id).indexed_states
    except NotFoundError:
        return False
    except OUTAGE_ERRORS:
        return True
    return any(state.switches == next_state.switches for state in states)


@contextmanager
def send_heartbeats(database: Database, next_state: Gallery) -> Iterator[Callable[[], bool]]:
    """Send heartbeats from a thread. Yield a function that is True once the switch is cancelled."""
    stop_event = threading.Event()

    def send_heartbeat_or_stop() -> None:
        if not send_heartbeat(database, next_state):
            stop_event.set()

    if send_heartbeat(database, next_state):
        PeriodicTask(send_heartbeat_or_stop, _HEARTBEAT_INTERVAL_SECONDS, stop_event).start()
    else:
        stop_event.set()
    try:
        yield stop_event.is_set
    finally:
        stop_event.set()
