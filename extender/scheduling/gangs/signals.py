"""What the gangs' controllers wait for."""

import asyncio


class Signals:
    """Set by whatever changes a gang, and cleared by the controller that acts on it."""

    def __init__(self) -> None:
        self.enabled = asyncio.Event()  # A new policy has gangs.
        self.to_plan = asyncio.Event()  # A gang may be ready to be planned.
        self.to_write = asyncio.Event()  # A plan has members to wake.
        self.room_freed = False  # Since the waiting gangs were last planned.

    def free_room(self) -> None:
        self.room_freed = True
        self.to_plan.set()
