"""Which of the things that a call reaches are one object, and which only look alike."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping

from vinecache.memo.reach import Reach
from vinecache.memo.values import Mutables

_Place = tuple[str, str]  # Who reaches a thing, and under which name.


def sharing(reaches: Mapping[str, Reach], arguments: Mutables) -> list[list[_Place]]:
    """Each reach names things by itself. These are the exceptions to "one name, one object".

    They depend on no address, and on no order in which things were met.
    """
    shared: set[int] = set()
    for reach in reaches.values():
        shared |= reach.mutables.keys() & arguments.keys()
    if not shared and (len(reaches) < 2 or _agree(*reaches.values())):
        return []
    places: dict[Hashable, list[_Place]] = defaultdict(list)
    for identity in shared:
        places[identity].append(("arguments", arguments[identity][0].hex()))
    for holder, reach in reaches.items():
        for key, name in reach.identities.items():
            places[key].append((holder, name))
        for identity, (form, _) in reach.mutables.items():
            places[identity].append((holder, form.hex()))
    uses = Counter(name for group in places.values() for _, name in group)
    return sorted(
        sorted(group)
        for group in places.values()
        if any(name != group[0][1] or uses[name] != len(group) for _, name in group)
    )


def _agree(*reaches: Reach) -> bool:
    """The usual case, told quickly: each name goes with one object, and each object with one."""
    pairs: set[tuple[Hashable, object]] = set()
    for reach in reaches:
        pairs.update(reach.identities.items())
        pairs.update([(identity, form) for identity, (form, _) in reach.mutables.items()])
    return len(pairs) == len(dict(pairs)) == len({name for _, name in pairs})
