"""One condition of `--require`, such as `recall>=80`."""

import operator
import re
from dataclasses import dataclass
from typing import Literal, Self

from guardeval.errors import GuardevalError

Required = Literal["f1", "precision", "recall", "false_positive_rate"]
_METRICS: dict[str, Required] = {
    "f1": "f1",
    "precision": "precision",
    "recall": "recall",
    "fpr": "false_positive_rate",
}
_SIGNS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Requirement:
    name: str
    sign: str
    percent: float

    @classmethod
    def parse(cls, given: object) -> Self:
        text = "".join(str(given).lower().split())
        found = re.fullmatch(rf"({'|'.join(_METRICS)})([<>]=?)(\d*\.?\d+)(%?)", text)
        if not found or float(found[3]) > 100:
            raise GuardevalError(
                f"--require {given!s:.80} is not a condition: write f1, precision, recall or fpr,"
                " a sign and a percentage, in quotes, as in 'recall>=80'."
            )
        name, sign, percent = found[1], found[2], float(found[3])
        if (name == "fpr") != sign.startswith("<"):
            right = "<=" if name == "fpr" else ">="
            raise GuardevalError(f"--require {text} asks for a worse guard: write {name}{right}.")
        if name != "fpr" and 0 < percent <= 1 and not found[4]:
            raise GuardevalError(
                f"--require {text} would pass nearly any guard, as figures are percent:"
                f" write {name}{sign}{100 * percent:g}."
            )
        return cls(name, sign, percent)

    @property
    def metric(self) -> Required:
        return _METRICS[self.name]

    def is_met_by(self, percent: float) -> bool:
        return bool(_SIGNS[self.sign](round(percent, 9), self.percent))

    def __str__(self) -> str:
        return f"{self.name}{self.sign}{self.percent:.10g}"
