"""What an allocator may do, given the other replicas. This one, which is alone, may do anything."""

from allocator.placement.table import Changes


class Leadership:
    is_elected = False  # if so, it starts as a follower

    def why_not_placing(self) -> str | None:
        """Also asked from the writer's thread, just before each commit."""
        return None

    def why_behind(self) -> str | None:
        """Why its lists must not be served: another replica may have newer ones."""
        return None

    def problems(self) -> list[str]:
        return []

    def share(self, changes: Changes) -> None:
        """Told of each commit, in the writer's thread."""

    def is_shared(self, revision: int) -> bool:
        """Whether the revision would outlive this replica, and so may be served."""
        return True
