"""EgoXtreme's protocol: its splits, and the conditions that each scenario allows."""

from bopkit.errors import DataError, some
from bopkit.model import Conditions, Split
from bopkit.storage.files import StrPath

SPLITS = {"train": Split("Train"), "val": Split("Validation"), "test": Split("Test", is_private=True)}
_STANDARD_LIGHTS = ("normal", "middle", "high")
_LIGHTS = {
    "maintenance": (*_STANDARD_LIGHTS, "low", "head", "flash"),
    "sports": (*_STANDARD_LIGHTS, "low"),
    "emergency": (*_STANDARD_LIGHTS, "low", "warning", "green"),
}
_WITHOUT_SMOKE = ("sports",)
_YES_OR_NO = dict.fromkeys(("true", "yes", "y", "1", "smoke"), True) | dict.fromkeys(
    ("false", "no", "n", "0", "none"), False
)


def checked_conditions(conditions: Conditions, path: StrPath, sequence: str, required: bool = True) -> Conditions:
    """Check scenario, light and smoke, and add `light_class`. Unless `required`, light and smoke may be absent."""
    given = {
        name: str(conditions[name]).lower()
        for name in ("scenario", "light", "smoke")
        if conditions.get(name) is not None
    }
    result = {**conditions, **given}

    def require(name: str, allowed: tuple[str, ...], where: str = "") -> None:
        if given.get(name) not in allowed and (required or name in given):
            cause = f"{name} cannot be {given[name]!r}{where}" if name in given else f"no {name} is given"
            raise DataError(cause, f"EgoXtreme's protocol allows {some(allowed, 10)}.", path, sequence)

    require("scenario", tuple(_LIGHTS))
    where = f" in {given['scenario']}"
    require("light", _LIGHTS[given["scenario"]], where)
    if given["scenario"] in _WITHOUT_SMOKE:
        given.setdefault("smoke", "false")
    smoke = (word for word, is_smoke in _YES_OR_NO.items() if not (is_smoke and given["scenario"] in _WITHOUT_SMOKE))
    require("smoke", tuple(smoke), where)
    if "light" in given:
        result["light_class"] = "standard" if given["light"] in _STANDARD_LIGHTS else "extreme"
    if "smoke" in given:
        result["smoke"] = _YES_OR_NO[given["smoke"]]
    return result
