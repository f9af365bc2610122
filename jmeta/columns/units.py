"""Units in column names, and known conversions between units."""

import math
import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

# Spellings of units in names, as pint expressions. A name's last word is a unit only if it is listed here.
UNIT_SPELLINGS = {
    **{unit: unit for unit in ("mm", "cm", "m", "km", "ft", "mi", "mg", "g", "kg", "lb", "oz", "ms", "bar", "psi")},
    **{unit.lower(): unit for unit in ("kPa", "hPa", "Pa", "mmHg", "mL", "kWh", "kW", "kJ", "kcal", "mph", "hp")},
    **{unit: unit for unit in ("seconds", "minutes", "hours", "days", "weeks", "months", "years", "miles", "grams")},
    **dict.fromkeys(("°c", "℃", "degc", "deg c", "celsius"), "degC"),
    **dict.fromkeys(("°f", "℉", "degf", "deg f", "fahrenheit"), "degF"),
    **dict.fromkeys(("%", "pct", "percent"), "percent"),
    **dict.fromkeys(("kmh", "kph"), "km/hour"),
    **{"lbs": "lb", "in": "inch", "inches": "inch", "sec": "seconds", "hrs": "hours", "yrs": "years", "kelvin": "K"},
}
TEMPERATURE_LETTERS = {"c": "degC", "f": "degF", "k": "K"}  # Units only in the name of a temperature.
UNIT_EXPRESSION = re.compile(r"[^\W\d_]{1,10}[23²³]?(/[^\W\d_]{1,10}[23²³]?){1,2}")  # Such as mmol/L.
BRACKETED_SUFFIX = re.compile(r"(.*\S)\s*[(\[]([^()\[\]]*)[)\]]\s*")
WORD_SUFFIX = re.compile(r"(.*[^\W_])[\s_.,]+([^\s_.,]+)\s*")


class Conversion(NamedTuple):
    """`value in to_unit = gain * value in from_unit + offset`."""

    from_unit: str
    to_unit: str
    gain: float
    offset: float = 0.0


class KnownConversion(NamedTuple):
    """A common conversion. Its rounded gain and offset select candidates without loading pint.

    Attributes:
        rounded: The conversion to three significant digits.
        keywords: A pattern for names of the quantities to which it applies.
        molar_mass: In g/mol, for a conversion from amount of substance to mass.
    """

    rounded: Conversion
    keywords: str
    molar_mass: float | None = None


_LENGTH = "height|length|width|depth|diam|waist|circumf|thick|altitude|elevation|rain|precip"
KNOWN_CONVERSIONS = (
    KnownConversion(Conversion("degC", "degF", 1.8, 32), "temp"),
    KnownConversion(Conversion("degC", "K", 1, 273), "temp"),
    KnownConversion(Conversion("kg", "lb", 2.2), "weight|mass|wt"),
    KnownConversion(Conversion("oz", "g", 28.3), "weight|mass|wt"),
    KnownConversion(Conversion("lb", "g", 454), "weight|mass|wt"),
    KnownConversion(Conversion("inch", "cm", 2.54), _LENGTH),
    KnownConversion(Conversion("inch", "mm", 25.4), _LENGTH),
    KnownConversion(Conversion("m", "ft", 3.28), _LENGTH),
    KnownConversion(Conversion("mi", "km", 1.61), "dist|mileage|odometer|speed|range"),
    KnownConversion(Conversion("m/s", "km/hour", 3.6), "speed|veloc|wind"),
    KnownConversion(Conversion("kPa", "mmHg", 7.5), "press|bp|systol|diastol"),
    KnownConversion(Conversion("psi", "kPa", 6.89), "press"),
    KnownConversion(Conversion("bar", "psi", 14.5), "press"),
    KnownConversion(Conversion("gal", "L", 3.79), "vol|fuel|capacity"),
    KnownConversion(Conversion("kcal", "kJ", 4.18), "energy|calor"),
    KnownConversion(Conversion("kW", "hp", 1.34), "power"),
    KnownConversion(Conversion("years", "months", 12), r"(?<![a-z])age|tenure|duration|term|time"),
    KnownConversion(Conversion("years", "days", 365), r"(?<![a-z])age|tenure|duration|term|time"),
    KnownConversion(Conversion("hours", "minutes", 60), "duration|time|delay"),
    KnownConversion(Conversion("mmol/L", "mg/dL", 38.7), "chol|ldl|hdl", 386.65),
    KnownConversion(Conversion("mmol/L", "mg/dL", 18.0), "gluc|sugar", 180.16),
    KnownConversion(Conversion("mmol/L", "mg/dL", 88.5), "trig", 885.4),
    KnownConversion(Conversion("µmol/L", "mg/dL", 0.0113), "creat", 113.12),
)
_KEYWORD = re.compile("|".join(known.keywords for known in KNOWN_CONVERSIONS))
ROUNDING_TOLERANCE = 0.005  # Relative error of the rounded conversions above.
UNIT_SYMBOLS = {"degC": "°C", "degF": "°F", "inch": "in", "km/hour": "km/h", "percent": "%"}


@lru_cache(maxsize=4096)
def split_unit(name: str) -> tuple[str, str | None]:
    """Split a column name into its stem and the pint expression of its unit, if it has one.

    A suffix in brackets is removed from the stem even if it is not a unit.
    """
    bracketed = BRACKETED_SUFFIX.fullmatch(name)
    parts = bracketed or WORD_SUFFIX.fullmatch(name)
    if parts is None:
        return name, None
    stem, suffix = parts[1], parts[2].strip()
    unit = UNIT_SPELLINGS.get(suffix.lower())
    if "temp" in stem.lower():
        unit = TEMPERATURE_LETTERS.get(suffix.lower(), unit)
    if unit is None and bracketed and UNIT_EXPRESSION.fullmatch(suffix):
        unit = re.sub(r"(?<=[^\W\d])([23])", r"**\1", re.sub(r"/hr?$", "/hour", suffix))
    return (stem, unit) if unit or bracketed else (name, None)


@cache
def _load_registry() -> Any:
    import pint

    return pint.UnitRegistry()


@cache
def compute_conversion(from_unit: str, to_unit: str, molar_mass: float | None = None) -> Conversion | None:
    """Return the exact conversion between two pint expressions, or None if they are unknown or incompatible."""
    import pint

    registry = _load_registry()
    context = {} if molar_mass is None else {"mw": registry.Quantity(molar_mass, "g/mol")}
    try:
        zero, one = (
            registry.Quantity(value, from_unit).to(to_unit, *(["chemistry"] if context else []), **context).magnitude
            for value in (0.0, 1.0)
        )
    except (pint.PintError, ValueError, TypeError):
        return None
    return Conversion(from_unit, to_unit, one - zero, zero)


def find_stated_conversion(target_name: str, source_name: str) -> Conversion | None:
    """Return the conversion between the units of two names, if both state a unit and the units differ."""
    target_unit, source_unit = split_unit(target_name)[1], split_unit(source_name)[1]
    if target_unit is None or source_unit is None or target_unit.lower() == source_unit.lower():
        return None
    return compute_conversion(target_unit, source_unit)


def list_known_conversions(target_name: str, source_name: str) -> tuple[tuple[Conversion, float | None, bool], ...]:
    """List the known conversions that the units of two names allow, in both directions.

    Returns:
        Each rounded conversion, its molar mass, and whether a keyword or a unit in the names suggests it.
    """
    stated_units = tuple((split_unit(name)[1] or "").lower() for name in (target_name, source_name))
    return _filter_conversions(stated_units, " ".join(_KEYWORD.findall(f"{target_name} {source_name}".lower())))


@lru_cache(maxsize=256)
def _filter_conversions(stated_units: tuple[str, ...], names: str) -> tuple[tuple[Conversion, float | None, bool], ...]:
    allowed = []
    for forward, keywords, molar_mass in KNOWN_CONVERSIONS:
        has_keyword = bool(re.search(keywords, names))
        if molar_mass is not None and not has_keyword:
            continue
        backward = Conversion(forward.to_unit, forward.from_unit, 1 / forward.gain, -forward.offset / forward.gain)
        for conversion in (forward, backward):
            if all(stated in ("", unit.lower()) for stated, unit in zip(stated_units, conversion[:2], strict=True)):
                allowed.append((conversion, molar_mass, has_keyword or any(stated_units)))
    return tuple(allowed)


def find_known_conversion(
    target_name: str, source_name: str, gain: float, offset: float
) -> tuple[Conversion, float | None] | None:
    """Return the rounded known conversion with this gain and offset, and its molar mass."""
    for conversion, molar_mass, _ in list_known_conversions(target_name, source_name):
        is_same_offset = math.isclose(conversion.offset, offset, rel_tol=ROUNDING_TOLERANCE, abs_tol=1e-6)
        if is_same_offset and math.isclose(conversion.gain, gain, rel_tol=ROUNDING_TOLERANCE):
            return conversion, molar_mass
    return None


def format_conversion(from_unit: str, to_unit: str) -> str:
    """Return text such as "°F to °C"."""
    return " to ".join(UNIT_SYMBOLS.get(unit, unit) for unit in (from_unit, to_unit))
