"""Expand a list of values for one setting into a system per value, and likewise their controls."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from parafovea.schema import ErrorCollector, SettingsError, is_numeric, parse_field
from parafovea.transforms.kinds import PluginTransform, get_transform_class

type Entry = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class SweepMember:
    """Identifies a system as one member of a sweep."""

    group: str  # the name in the study file
    key: str
    value: float

    @property
    def name(self) -> str:
        return f"{self.group}-{self.value:.10g}"


def _iterate_swept_keys(entry: Entry) -> Iterator[tuple[str, Any]]:
    """A plug-in's parameter may itself be a list, so its sweeps are under the key `sweep`."""
    transform_class = get_transform_class(entry.get("transform"))
    for key, values in entry.items():
        if key == "sweep" and transform_class is PluginTransform:
            if not isinstance(values, Mapping):
                raise SettingsError((key, "must name a parameter, like {strength: [1, 2]}"))
            yield from values.items()
        elif isinstance(values, list | tuple) and is_numeric(transform_class, key):
            yield key, values


def _list_sweep_members(name: str, entry: Entry) -> list[tuple[SweepMember, Entry]]:
    swept_values = dict(_iterate_swept_keys(entry))
    if len(swept_values) > 1:
        raise SettingsError(("", f"can sweep one setting, and not {' and '.join(swept_values)}"))
    fixed_settings = {key: value for key, value in entry.items() if key != "sweep"}
    members: list[tuple[SweepMember, Entry]] = []
    for key, values in swept_values.items():
        if not isinstance(values, list | tuple) or not values:
            raise SettingsError((key, "needs a list of values"))
        for value in values:
            try:
                member = SweepMember(
                    group=name, key=key, value=parse_field(SweepMember, "value", value)
                )
            except SettingsError as error:
                raise SettingsError((key, error.errors[0][1])) from None
            override = {key: value}
            if "sweep" in entry:
                params = parse_field(PluginTransform, "params", entry.get("params"))
                override = {"params": params | override}
            members.append((member, fixed_settings | override))
    return members


def expand_sweeps(entries: Mapping[str, Entry]) -> list[tuple[str, Entry]]:
    """Return each system's name and settings, with one value for every key."""
    errors = ErrorCollector()
    sweeps = {
        name: errors.collect_errors(name, _list_sweep_members, name, entry)
        for name, entry in entries.items()
    }
    systems: list[tuple[str, Entry]] = []
    for name, entry in entries.items():
        members = sweeps[name]
        targets = sweeps.get(str(entry.get("match")))
        if members and targets:
            errors.add_error(name, f"follows the sweep {entry['match']}, so it cannot have its own")
        elif targets:
            members = [
                (replace(target, group=name), {**entry, "match": target.name})
                for target, _ in targets
            ]
        if not members:
            systems.append((name, entry))
        for member, member_entry in members or ():
            systems.append((member.name, {**member_entry, "swept": asdict(member)}))
    errors.raise_errors()
    return systems
