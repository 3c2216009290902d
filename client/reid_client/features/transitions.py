"""The travel times between cameras."""

from collections.abc import AsyncIterator

from reid_client.base import BaseClient
from reid_client.operations import iteration
from reid_client.responses import Page
from reid_client.transition_responses import Transition


class TransitionMethods(BaseClient):
    @iteration
    def transitions(self) -> AsyncIterator[Transition]:
        """Iterate over the ordered camera pairs whose travel times have been learned."""
        return self._iterate_page_items(Page[Transition], "/transitions", {})
