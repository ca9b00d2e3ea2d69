"""Gives numbers and dates one spelling: `$85k` is 85000, and `5 March 2022` is 2022 0305."""

import re
from decimal import Decimal

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"

_VALUES = {word: value for value, word in enumerate(_SMALL.split())}
_VALUES |= {word: 20 + 10 * index for index, word in enumerate(_TENS.split())}
_DAYS = {word: day for day, word in enumerate(_ORDINALS.split(), 1)} | {"thirtieth": 30}
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SUFFIXES = _SCALES | {"grand": 10**3, "k": 10**3, "m": 10**6, "mm": 10**6, "b": 10**9, "bn": 10**9}

_NUMBER_WORD = "(?:{})".format("|".join([*_VALUES, "hundred", *_SCALES]))
_SPELLED = re.compile(
    rf"\b(?=[zotfsendhmb][a-z])(?<![0-9] (?=[mbt]r?illion|thousand))"
    rf"(?:(?:double|triple|oh) )?{_NUMBER_WORD}\b"
    rf"(?:[ ,_+.-]{{1,3}}(?:(?:and|point|double|triple|dash|oh) ){{0,3}}{_NUMBER_WORD}\b){{0,40}}"
)
_SCALED = re.compile(
    r"(?<![\w.])(\d{1,6}(?:\.\d{1,6})?)"
    r"(?: ?(thousand|grand(?! [a-z]{5})|[mb]illion|trillion)|(k|mm?|bn?))\b"
)
_GROUPED = re.compile(r"(?<![\d.,])\d{1,3}([,.' ])\d{3}(?:\1\d{3}){0,5}(?!\d|\1\d)")
_HALF = re.compile(r"(?:( and a half)|\bhalf a)(?= (?:thousand|[mb]illion))")
_NO_CENTS = re.compile(r"(?<=\d)[.,]00(?![\d.]\d|\d)")

_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])\.?"
)
_DAY = rf"(?P<day>\d\d?(?!\d)|(?:twenty[ -]|thirty[ -])?(?:{'|'.join(_DAYS)}))(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)(?!\d)"
_ANY_MONTH = re.compile(_MONTHS.replace(" ", "|"))
_NAMED_DATES = (
    re.compile(
        rf"\b(?=[0-9fsten])(?:the )?{_DAY}(?: of)?[ -]?{_MONTH}(?:,?[ -]?{_YEAR}|(?! \d\d?\b))"
    ),
    re.compile(rf"\b(?=[jfmasond]){_MONTH}[ -](?:the )?{_DAY}\b(?:,?[ -]{_YEAR})?"),
)
_NUMERIC_DATES = (
    re.compile(rf"(?<!\d){_YEAR}([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)(?!\d)t?"),
    re.compile(rf"(?<![\d.-])(?P<month>\d\d?)([-/.])(?P<day>\d\d?)\2{_YEAR}"),
    re.compile(r"(?<![\d/])(?P<month>\d\d?)/(?P<day>\d\d?)/(?P<year>\d\d)(?![\d/])"),
    re.compile(r"(?<![\d.-])(?P<month>\d\d)\.(?P<day>\d\d)\.(?P<year>\d\d)(?!\.?\d)"),
)
_ANY_NUMERIC_DATE = re.compile(r"[-/.]\d\d?[-/.]\d")
_HUMP = re.compile("(?<=[a-z])(?=[A-Z0-9])|(?<=[0-9])(?=[A-Z][a-z])|(?<=[A-Z])(?=[A-Z][a-z])")
_DIGIT = re.compile(r"\d")

DATE = re.compile(r"(?:\d{4} )?\d{4}\f")  # as `respelled` leaves one; the form feed marks it


def _from_words(match: re.Match[str]) -> str:
    """Adds words up while they make one number, and writes the numbers side by side."""
    written, total, group, room, repeat = "", 0, None, 0, 1

    def close() -> str:
        return "" if group is None else str(total + group)

    for word in re.findall("[a-z]+", match[0].replace("oh ", "zero ")):
        if word in ("double", "triple"):
            repeat = 2 if word == "double" else 3
        elif word == "point":
            written, total, group, room = written + close() + ".", 0, None, 0
        elif word == "hundred":
            group, room = (group or 1) % 100 * 100, 100
        elif word in _SCALES and "." in written:
            return f"{written}{close()} {word}"
        elif word in _SCALES:
            total, group, room = total + (group or 1) * _SCALES[word], 0, 1000
        elif word in _VALUES:
            value = _VALUES[word]
            if group is None or not 0 < value < room or repeat > 1:
                written, total, group = written + close() + str(value) * (repeat - 1), 0, 0
            group, room, repeat = group + value, 10 if value >= 20 else 0, 1
    return written + close()


def _date(match: re.Match[str]) -> str:
    month, day, year = match["month"], match["day"], match["year"] or ""
    month_number = int(month) if month.isdigit() else _MONTHS.split().index(month[:3]) + 1
    parts = re.split("[ -]", day)
    day_number = int(day) if day.isdigit() else sum(_DAYS.get(p) or _VALUES[p] for p in parts)
    # 03/05 is read both ways round the world, so the two days share a spelling.
    low, high = sorted((month_number, day_number))
    if not 1 <= low <= 12 or high > 31:
        return match[0]
    if len(year) == 2:
        year = ("19" if year > "50" else "20") + year
    return f" {year} {low:02}{high:02}\f "


def spaced(plain_text: str) -> str:
    """The text with the words of `camelCase` set apart."""
    return _HUMP.sub(" ", plain_text)


def respelled(plain_text: str) -> str:
    """The text in lower case, with each number in plain digits and each date as year and day."""
    text = plain_text.lower().replace("\f", " ")
    if "half" in text:
        text = _HALF.sub(lambda half: " point five" if half[1] else "zero point five", text)
    text = _SPELLED.sub(_from_words, text)
    if _ANY_MONTH.search(text):
        for pattern in _NAMED_DATES:
            text = pattern.sub(_date, text)
    if not _DIGIT.search(text):
        return text
    for pattern in _NUMERIC_DATES if _ANY_NUMERIC_DATE.search(text) else ():
        text = pattern.sub(_date, text)
    text = _GROUPED.sub(lambda number: number[0].replace(number[1], ""), _NO_CENTS.sub("", text))
    return _SCALED.sub(lambda m: str(int(Decimal(m[1]) * _SUFFIXES[m[2] or m[3]])), text)
