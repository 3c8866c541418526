"""Regression formulas, such as `log(wage) ~ education * region`. They are parsed, and never executed."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self, get_args

from emwem._checks import nearest_hint
from emwem.coding.design import Value, leaves_of
from emwem.errors import RefusedError
from emwem.sql import tree
from emwem.sql.names import shortened
from emwem.sql.tree import Call

Family = Literal["least_squares", "logistic", "poisson", "cox"]
MAX_LENGTH, MAX_TERMS, MAX_DEPTH, MAX_DEGREE = 4000, 100, 20, 4

_FAMILIES: dict[str, Family] = {
    **{family: family for family in get_args(Family)},
    **{"ols": "least_squares", "linear": "least_squares", "gaussian": "least_squares"},
    **{"logit": "logistic", "binomial": "logistic"},
}
_FUNCTIONS = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs")
COMPARISONS = ("<", "<=", "==", "!=", ">=", ">")
_NAME = r"[^\W\d][\w.]*"
_TOKEN = re.compile(
    rf"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)|(?P<name>{_NAME})|(?P<column>`[^`]+`)"""
    r"""|(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|(?P<sign>\*\*|[<>=!]=|\S))""",
    re.DOTALL,
)
_PREFIX = re.compile(r"\s*(\w+)\s*:([^~]+~.*)", re.DOTALL)
_EXAMPLE = 'A formula looks like log(y) ~ x + I(x ** 2) + C(code) + a * b + Q("a name").'


@dataclass(frozen=True)
class Factor:
    """One variable. Two are equal however they were spelled."""

    name: str = field(compare=False)
    """As statsmodels spells it."""
    value: Value
    """A `tree.Column` of the kind "label" that is an argument of == or != stands for quoted text."""
    categorical: bool = False
    reference: str | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(leaf.name for leaf in leaves_of(self.value) if leaf.kind != "label"))


Term = tuple[Factor, ...]


@dataclass(frozen=True)
class Formula:
    text: str
    """As it was typed, without any family."""
    outcome: Factor
    """In `Surv(time, event)`, the event."""
    time: Factor | None
    terms: tuple[Term, ...]
    intercept: bool
    family: Family | None
    """None if it follows the outcome."""

    @classmethod
    def parse(cls, text: str, family: str | None = None) -> Self:
        """The text may start with its own family, as in `poisson: visits ~ age`."""
        if not isinstance(text, str) or "~" not in text:
            raise RefusedError(f"{shortened(repr(text))} has no ~ between the outcome and the terms. {_EXAMPLE}")
        if len(text) > MAX_LENGTH:
            raise RefusedError(f"A formula may have {MAX_LENGTH:,} characters, and this one has {len(text):,}.")
        if prefixed := _PREFIX.fullmatch(text):
            family, text = prefixed.groups()
        parser, named = _Parser(text), None if family is None else _family(family)
        (time, outcome), terms = parser.left_side(), parser.right_side()
        if named and (time is None) == (named == "cox"):
            raise RefusedError("The family cox goes with Surv(time, event) as the outcome, and no other does.")
        if any(factor in (outcome, time) for term in terms for factor in term):
            raise RefusedError(f"The outcome of {shortened(text)} is also one of its terms. Remove that term.")
        if not terms:
            raise RefusedError(f"{shortened(text)} has no terms. {_EXAMPLE}")
        chosen = "cox" if time else named
        # Hazard ratios are coded against a reference label, though the baseline takes the intercept's place.
        return cls(text.strip(), outcome, time, tuple(filter(None, terms)), () in terms or bool(time), chosen)

    def __str__(self) -> str:
        return self.text if self.family in (None, "cox") else f"{self.family}: {self.text}"

    @property
    def factors(self) -> tuple[Factor, ...]:
        """Those right of the ~."""
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def columns(self) -> tuple[str, ...]:
        every = (*filter(None, [self.time]), self.outcome, *self.factors)
        return tuple(dict.fromkeys(name for factor in every for name in factor.columns))

    @property
    def key(self) -> object:
        """Equal for formulas that differ only in spelling, in the order of their terms, or in `family`."""
        return self.time, self.outcome, frozenset(map(frozenset, self.terms)), self.intercept


def quoted(column: str) -> str:
    """A column's name as a formula needs it."""
    return column if re.fullmatch(_NAME, column) else f"Q({quoted_text(column)})"


def quoted_text(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _family(name: str) -> Family:
    if (family := _FAMILIES.get(re.sub("[- ]", "_", str(name).lower()))) is None:
        choices = ", ".join(get_args(Family))
        raise RefusedError(f"The family is one of {choices}, not {name!r}.{nearest_hint(name, _FAMILIES)}")
    return family


def _distinct(terms: Iterable[Iterable[Factor]]) -> list[Term]:
    found: dict[frozenset[Factor], Term] = {}
    for factors in terms:
        term = tuple(dict.fromkeys(factors))
        found.setdefault(frozenset(term), term)
        if len(found) > MAX_TERMS or len(term) > MAX_DEGREE:
            raise RefusedError(f"A formula may have {MAX_TERMS} terms, each of up to {MAX_DEGREE} variables.")
    return list(found.values())


class _Token(NamedTuple):
    kind: str
    text: str


class _Parser:
    """Recursive descent. Between terms the signs are those of R and patsy, and inside a call those of arithmetic."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        found = (_Token(str(each.lastgroup), each.group().strip()) for each in _TOKEN.finditer(text.strip()))
        self._tokens = [*found, _Token("end", ""), _Token("end", "")]

    def left_side(self) -> tuple[Factor | None, Factor]:
        if self._calls("Surv"):
            time = self._comparison(1)
            self._expect(",", "Write Surv(time, event).")
            sides: tuple[Factor | None, Factor] = time, self._comparison(1)
            self._expect(")", "Write Surv(time, event).")
        else:
            sides = None, self._factor(0)
        self._expect("~", "The outcome is one column or call. Put arithmetic in I(), and other names in backticks.")
        return sides

    def right_side(self) -> list[Term]:
        terms = self._sum([()], 0)
        self._expect("", f"Join terms by +, : or *, and put arithmetic in I(). {_EXAMPLE}")
        return terms

    def _sum(self, terms: list[Term], depth: int) -> list[Term]:
        """The empty term is the intercept."""
        sign: str | None = self._takes("+", "-") or "+"
        while sign:
            if depth == 0 and (number := self._takes("0", "1")):
                more, adds = [Term()], (sign == "+") == (number == "1")
            else:
                more, adds = self._product(depth), sign == "+"
            gone = set(map(frozenset, more))
            terms = _distinct(terms + more) if adds else [term for term in terms if frozenset(term) not in gone]
            sign = self._takes("+", "-")
        return terms

    def _product(self, depth: int) -> list[Term]:
        terms = self._interaction(depth)
        while self._takes("*"):
            more = self._interaction(depth)
            terms = _distinct([*terms, *more, *(left + right for left in terms for right in more)])
        return terms

    def _interaction(self, depth: int) -> list[Term]:
        terms: list[Term] = [()]
        while True:
            if self._takes("("):
                more = self._sum([], self._deeper(depth))
                self._expect(")")
            else:
                more = [(self._factor(depth),)]
            terms = _distinct(left + right for left in terms for right in more)
            if not self._takes(":"):
                return terms

    def _factor(self, depth: int) -> Factor:
        if not self._calls("C"):
            if self._next.kind not in ("name", "column") or not (factor := self._atom(depth)).columns:
                raise self._refusal(f"A term needs a column. {_EXAMPLE}")
            return factor
        inner, contrast, reference = self._comparison(self._deeper(depth)), "", None
        if self._takes(","):
            if not self._calls("Treatment"):
                raise self._refusal('To choose the reference, write C(x, Treatment("label")).')
            keyword = "reference=" if self._takes("reference") and self._takes("=") else ""
            contrast, reference = f", Treatment({keyword}{self._next.text})", self._word()
            self._expect(")")
        self._expect(")")
        return Factor(f"C({inner.name}{contrast})", inner.value, True, reference)

    def _comparison(self, depth: int) -> Factor:
        left = self._arithmetic(depth, ("+", "-"))
        if not (sign := self._takes(*COMPARISONS)):
            return left
        if self._next.kind == "text" and sign in ("==", "!=") and isinstance(left.value, tree.Column):
            return _joined(left, sign, Factor(self._next.text, tree.Column(self._word(), "label")))
        return _joined(left, sign, self._arithmetic(depth, ("+", "-")))

    def _arithmetic(self, depth: int, signs: tuple[str, str]) -> Factor:
        def operand() -> Factor:
            return self._arithmetic(depth, ("*", "/")) if "+" in signs else self._power(depth)

        left = operand()
        while sign := self._takes(*signs):
            depth = self._deeper(depth)
            left = _joined(left, sign, operand())
        return left

    def _power(self, depth: int) -> Factor:
        if self._takes("-"):
            inner = self._power(self._deeper(depth))
            return Factor(f"-{inner.name}", Call("negative", (inner.value,)))
        base = self._atom(depth)
        return _joined(base, "**", self._power(self._deeper(depth))) if self._takes("**", "^") else base

    def _atom(self, depth: int) -> Factor:
        kind, text = self._next
        function = text.removeprefix("np.").removeprefix("numpy.")
        if self._calls("Q"):
            name, column = f"Q({self._next.text})", self._word()
            self._expect(")")
            return Factor(name, tree.Column(column, "number"))
        if self._takes("(") or (kind == "name" and function in ("I", *_FUNCTIONS) and self._calls(text)):
            inner = self._comparison(self._deeper(depth))
            self._expect(")")
            value = Call(function, (inner.value,)) if function in _FUNCTIONS else inner.value
            return Factor(f"{text.rstrip('(')}({inner.name})", value)
        if kind == "name" and self._tokens[self._at + 1].text == "(":
            choices = (*_FUNCTIONS, "I", "C", "Q")
            raise self._refusal(f"The functions are {', '.join(choices)}.{nearest_hint(function, choices, 0.4)}")
        if kind not in ("name", "column", "number") or (kind == "number" and not math.isfinite(float(text))):
            raise self._refusal('Write a column or a number here. Compare labels as in I(sex == "male").')
        self._at += 1
        if kind == "number":
            return Factor(text, tree.Constant(float(text)))
        return Factor(quoted(text.strip("`")), tree.Column(text.strip("`"), "number"))

    def _word(self) -> str:
        kind, text = self._next
        if kind not in ("name", "number", "text"):
            raise self._refusal('Write a name in "quotes" here.')
        self._at += 1
        return re.sub(r"\\([\\'\"])", r"\1", text[1:-1]) if kind == "text" else text

    @property
    def _next(self) -> _Token:
        return self._tokens[self._at]

    def _takes(self, *texts: str) -> str | None:
        if (text := self._next.text) not in texts:
            return None
        self._at += 1
        return text

    def _calls(self, name: str) -> bool:
        if found := self._next.text == name and self._tokens[self._at + 1].text == "(":
            self._at += 2
        return found

    def _expect(self, text: str, advice: str = "A closing bracket is missing.") -> None:
        if self._takes(text) is None:
            raise self._refusal(advice)

    def _deeper(self, depth: int) -> int:
        if depth >= MAX_DEPTH:
            raise self._refusal(f"Brackets and arithmetic may go {MAX_DEPTH} steps deep.")
        return depth + 1

    def _refusal(self, advice: str) -> RefusedError:
        place = repr(shortened(self._next.text)) if self._next.text else "its end"
        return RefusedError(f"The formula {shortened(self._text.strip())!r} cannot be read at {place}. {advice}")


def _joined(left: Factor, sign: str, right: Factor) -> Factor:
    return Factor(f"{left.name} {sign} {right.name}", Call(sign, (left.value, right.value)))
