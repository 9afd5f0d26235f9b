"""Sets the size of pools, and checks that those which a pipeline names exist."""

from collections.abc import Collection

import attrs

from callstep.core.committer import Committer
from callstep.definition.step_options import check_pool_name
from callstep.errors import Conflict, InvalidInput, NotFound
from callstep.phrases import did_you_mean, quoted

MOST_PLACES = 1_000_000


def how_to_create(name: str) -> str:
    return f"Create it with `callstep pool set {name} SIZE`"


@attrs.frozen
class Pools:
    """The operations on pools."""

    committer: Committer

    def set(self, name: str, size: int) -> None:
        """Create or resize a pool. Attempts that have a place keep it, also if it shrinks."""
        if type(size) is not int or not 0 <= size <= MOST_PLACES:
            raise InvalidInput(f"A pool has from 0 to {MOST_PLACES:,} places, not {quoted(size)}.")
        self.committer.store.limits.set_pool(check_pool_name(name), size)

    def resize(self, name: str, size: int) -> None:
        """Set the size of a pool that exists."""
        self._find(name)
        self.set(name, size)

    def delete(self, name: str) -> None:
        self._find(name)
        if not self.committer.store.limits.delete_pool(name):
            raise Conflict(f"Pool '{name}' is in use. `callstep pool list` shows by which steps.")

    def require(self, names: Collection[str]) -> None:
        pools = self.committer.store.limits.pools() if names else {}
        for name in names:
            if name not in pools:
                raise InvalidInput(
                    f"The pipeline uses pool '{name}', which does not exist."
                    f"{did_you_mean(name, pools)} {how_to_create(name)} "
                    f'or Client().set_pool("{name}", SIZE).'
                )

    def _find(self, name: str) -> None:
        if name not in (pools := self.committer.store.limits.pools()):
            raise NotFound(f"There is no pool '{name}'.{did_you_mean(name, pools)}")
