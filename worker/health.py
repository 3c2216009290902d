"""`python -P -m worker.health` succeeds if this host's Celery worker replies through the broker."""

import socket
import sys

from kombu.exceptions import OperationalError
from redis import RedisError

from app.queue.broker import get_celery_app
from app.settings import Settings

_TIMEOUT_SECONDS = 3


def main() -> None:
    url, name = Settings().broker_url, f"celery@{socket.gethostname()}"
    if not url:
        sys.exit("REID_BROKER_URL is not set")
    app = get_celery_app(url)
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            replies = app.control.ping([name], timeout=_TIMEOUT_SECONDS, connection=connection)
    except (OperationalError, RedisError) as error:
        sys.exit(f"cannot connect to the broker: {error}")
    if not replies:
        sys.exit(f"{name} did not reply within {_TIMEOUT_SECONDS} s")


if __name__ == "__main__":
    main()
