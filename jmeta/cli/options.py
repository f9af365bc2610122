"""The types of options that several commands share."""

from typing import Annotated, Literal

from cyclopts import Parameter

DecimalOption = Annotated[Literal[".", ","] | None, Parameter(show_choices=False, metavar="MARK")]
NamesOption = Annotated[tuple[str, ...], Parameter(show_default=False, metavar="NAME")]
EncoderOption = Annotated[str | None, Parameter(metavar="MODEL")]
SpellingOption = Literal["exact", "merge"] | None
