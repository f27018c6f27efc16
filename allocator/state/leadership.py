"""What the engine and the writer need to know about other replicas."""

from allocator.placement.table import Changes


class Leadership:
    """That of an allocator with no other replica, which may always place and serve.

    `replication.Replica` overrides it.
    """

    def why_not_placing(self) -> str | None:
        """Also asked from the writer's thread, just before each commit."""
        return None

    def why_behind(self) -> str | None:
        """Why its lists must not be served: another replica may have newer ones."""
        return None

    def problems(self) -> list[str]:
        return []

    def replicate(self, changes: Changes) -> None:
        """Called in the writer's thread after each commit."""

    def is_replicated(self, revision: int) -> bool:
        """Whether the followers have the revision. Only then may it be served."""
        return True
