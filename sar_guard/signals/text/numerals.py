"""Numbers and units as people write them."""

import re
from decimal import Decimal

DIGITS = (
    r"(?:[1-9]\d{0,2}(?:(?:(?:,|\{,\}|,\\!)\d{3})++(?:\.\d++)?|(?:\.\d{3})++(?:,\d++)?"
    r"|(?:(?:[ '\xa0\u202f\u2009]|\\,)\d{3})++(?:[.,]\d++)?)(?!\d)|\d++(?:[.,]\d++)?|(?<![\w.)])\.\d++)"
    r"(?:[eE][-+]?\d++)?"
)
CURRENCIES = "$€£¥₹"

_FROM_ZERO = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty",
    "- eins zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn fünfzehn sechzehn "
    "siebzehn achtzehn neunzehn zwanzig",
    "zéro - deux trois quatre cinq six sept huit neuf dix onze douze treize quatorze quinze seize - - - vingt",
    "cero uno dos tres cuatro cinco seis siete ocho nueve diez - doce trece catorce quince dieciséis diecisiete "
    "dieciocho diecinueve veinte",
)
_FROM_THIRTY = (
    "thirty forty fifty sixty seventy eighty ninety",
    "dreißig vierzig fünfzig sechzig siebzig achtzig neunzig",
    "trente quarante cinquante soixante",
    "treinta cuarenta cincuenta sesenta setenta ochenta noventa",
)
_WORDS = {word: value for words in _FROM_ZERO for value, word in enumerate(words.split()) if word != "-"} | {
    word: 10 * tens for words in _FROM_THIRTY for tens, word in enumerate(words.split(), 3)
}
_SCALES = {"hundred": 100, "thousand": 1000, "million": 10**6, "millionen": 10**6, "billion": 10**9}
_HAN_DIGITS = {digit: value for value, digit in enumerate("零一二三四五六七八九")} | {"两": 2}
_HAN_SCALES = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8}
SCALES = _SCALES | {"万": 10**4, "亿": 10**8}

_WORD = "|".join(sorted(_WORDS, key=len, reverse=True))
_SCALE = "|".join(_SCALES)
WORDS = (
    rf"(?:\b(?i:(?:{_WORD})\b(?:(?:[ -]|(?:(?<=dred)|(?<=sand)) and )(?:{_WORD}|{_SCALE})\b){{0,10}})"
    r"|(?<![第\d])[零一二两三四五六七八九十][零一二两三四五六七八九十百千万亿]{0,15})"
)

_UNITS_BY_KIND = {
    "mass": "mcg µg μg 0.000001;mg milligram 0.001;g gram gramm gramme gramo 克 1;kg kilogram kilo 千克 公斤 1000",
    "length": "mm millimeter 0.001;cm centimeter centimetre 厘米 0.01;m meter metre mètre metro 米 1;"
    "km kilometer kilometre 公里 千米 1000",
    "volume": "ml milliliter millilitre 毫升 0.001;l liter litre litro 升 1",
    "time": "ms millisecond 0.001;s sec second sekunden seconde segundo 秒 1;min minute minuten minuto 分钟 60;"
    "h hr hour stunde stunden heure hora 小时 3600;day tage tagen jour día 天 86400;"
    "week woche wochen semaine semana 604800",
    "calendar": "month monat monate monaten mois meses 1;year jahr jahre jahren año 12",
    "imperial length": "inch inches 1;ft foot feet 12;yd yard 36;mi mile 63360",
    "imperial mass": "oz ounce 1;lb 16",
    "dollar": "$ dollar usd dólares 美元 1;cent 0.01",
    "euro": "€ euro eur 欧元 1",
    "sterling": "£ gbp 1",
    "yuan": "¥ yuan yen 元 1",
    "rupee": "₹ rupee 1",
    "percent": "% percent prozent 1",
    **{unit: f"{unit} 1" for unit in ("°c", "°f", "am", "pm", "mph", "km/h", "m/s", "kb", "mb", "gb", "tb")},
}
UNITS = {
    name: (kind, Decimal(names.split()[-1]))
    for kind, sizes in _UNITS_BY_KIND.items()
    for names in sizes.split(";")
    for name in names.split()[:-1]
}
"""The kind and size of each."""
UNITS |= {f"{name}s": unit for name, unit in UNITS.items() if len(name) > 1 and name.isalpha()}
UNIT = rf"(?i:{'|'.join(map(re.escape, sorted(UNITS, key=len, reverse=True)))})(?![A-Za-zÀ-ÿ'])"


def digits_value(digits: str, *, dots_group: bool = False) -> Decimal:
    """`1.000` is one, unless `dots_group`."""
    digits = re.sub(r"[ '\xa0\u202f\u2009{}]|\\[,!]", "", digits)
    if re.fullmatch(r"[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?", digits) and (
        dots_group or not digits.replace(".", "", 1).isdigit()
    ):
        digits = digits.replace(".", "")
    elif re.fullmatch(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?", digits):
        digits = digits.replace(",", "")
    return Decimal(digits.replace(",", "."))


def words_value(words: str) -> int:
    values, scales = _WORDS | _HAN_DIGITS, _SCALES | _HAN_SCALES
    parts = list(words) if words[0] in _HAN_DIGITS or words[0] in _HAN_SCALES else re.split("[ -]", words.lower())
    total = group = pending = 0
    for part in parts:
        scale = scales.get(part, 0)
        if not scale:
            pending = 80 if (pending, part) == (4, "vingt") else pending + values.get(part, 0)
        elif scale < 1000 or part == "千":
            group, pending = group + (pending or 1) * scale, 0
        else:
            total, group, pending = total + (group + pending or 1) * scale, 0, 0
    return total + group + pending
