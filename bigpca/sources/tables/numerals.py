"""How people write numbers and gaps. The patterns suit both `re` and Arrow's RE2."""

import re
from collections.abc import Collection

GAPS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "\\n"}
    | {"-", "--", "–", "—", ".", "?"}
)
"""In lower case."""

TRUTHS = {"false": "0", "true": "1"}

SPACERS = " '’\u00a0\u202f\u2009"
"""What separates thousands, apart from the point or comma that is not the decimal mark."""

OTHER_MARK = {".": ",", ",": "."}


def pattern(mark: str) -> str:
    """A number with this decimal mark, its thousands perhaps separated."""
    separator = f"[{OTHER_MARK[mark]}{SPACERS}]"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{2,3}})*{separator}[0-9]{{3}})"
    digits = f"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
    return f"[-+−]?(?:{digits}(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))"


# $5, 5 %, (5) and 5.0D+00 count, so that their column is refused and not taken for text.
_SIGNS = r"[-+−(]?\s*(?:[$€£¥₹]|R\$|(?:USD|EUR|GBP|CHF)\s)?\s*"
_UNITS = r"\s*(?:[$€£¥₹%)-]|\s(?:USD|EUR|GBP|CHF))?"
_FORTRAN = r"[0-9]*\.[0-9]+[dD][-+][0-9]+"
_NUMERAL = re.compile(
    f"{_SIGNS}(?:{pattern('.')}|{pattern(',')}|{_FORTRAN}){_UNITS}|(?i:true|false)"
)
# A measurement beyond an instrument's limits, which says nothing against a numeric column.
_CENSORED = re.compile(r"(?i:n\.?d\.?|bdl|bl[oq]q?|<? ?lo[dq])|[<>≤≥]=? ?[0-9.,]+")
# Nor does a spreadsheet's error or a word for a gap, if the column has a number and no other word.
_EXCUSE = re.compile(
    r"(?i:#[a-z/0]+[!?]|#+|err(?:or|:[0-9]+)?|missing|nil|no[ _]?data"
    r"|not[ _](?:measured|detected|determined|available|applicable|recorded|tested))"
)
_FRACTION = re.compile("[.,][0-9]")
_ZERO_LED = re.compile("0[0-9]+")


def is_gap(cell: str) -> bool:
    return cell.strip().lower() in GAPS


def is_numeral(cell: str) -> bool:
    return _NUMERAL.fullmatch(cell.strip()) is not None


def is_word(cell: str) -> bool:
    return not is_gap(cell) and not is_numeral(cell)


def _is_censored(cell: str) -> bool:
    return _CENSORED.fullmatch(cell.strip()) is not None


def mostly_numerals(cells: Collection[str]) -> bool:
    """Whether a column is meant to be numeric, so that a word in it is a mistake."""
    numbers = list(filter(is_numeral, cells))
    if 2 * len(numbers) >= len(cells):
        return True
    words = [cell.strip() for cell in cells if is_word(cell) and not _is_censored(cell)]
    if numbers and all(map(_EXCUSE.fullmatch, words)):
        return True
    # Among varied fractions, a word that repeats stands for a gap, in whatever language.
    fractions = list(filter(_FRACTION.search, numbers))
    varied = len(set(fractions)) > max(len(fractions) / 2, 2 * len(set(words)))
    return varied or len(numbers) >= len(words)


def are_codes(cells: Collection[str]) -> bool:
    """Whether these are digits that keep leading zeros, as postal codes do."""
    if not (led := sum(_ZERO_LED.fullmatch(cell.strip()) is not None for cell in cells)):
        return False
    filled = [cell.strip() for cell in cells if not is_gap(cell)]
    alike = len(set(map(len, filled))) == 1 or 2 * led > len(filled)
    return alike and all(map(str.isalnum, filled))
