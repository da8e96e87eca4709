"""Text to search terms, as Lucene's English analyser does it."""

import functools

import regex
from nltk.stem.porter import PorterStemmer

STOP_WORDS = frozenset(
    """a an and are as at be but by for if in into is it no not of on or such that the their then
    there these they this to was will with""".split()  # noqa: SIM905
)

# The word boundaries of Unicode's annex 29: "3.5oz", "1,000" and "u.s.a" are one word each.
_LETTER, _DIGIT = r"\p{WB=ALetter}\p{WB=Hebrew_Letter}", r"\p{WB=Numeric}"
_JOINER, _MARK = r"\p{WB=ExtendNumLet}", r"\p{WB=Extend}\p{WB=Format}\p{WB=ZWJ}"
_EITHER = r"\p{WB=MidNumLet}'"
_RUN = rf"[{_LETTER}{_DIGIT}][{_LETTER}{_DIGIT}{_JOINER}{_MARK}]*"
_IN_WORD = rf"(?<=[{_LETTER}])[\p{{WB=MidLetter}}{_EITHER}](?=[{_LETTER}])"
_IN_NUMBER = rf"(?<=[{_DIGIT}])[\p{{WB=MidNum}}{_EITHER}](?=[{_DIGIT}])"
# Lucene's Unicode version also counts most of the two blocks of symbols as pictures.
_PICTURE = r"[\p{Extended_Pictographic}\u2605\u2607-\u2612\u2614-\u2685\u2690-\u2705\u2765-\u2767]"
_WORD = regex.compile(
    rf"(?:(?<![{_JOINER}])[{_JOINER}]++)?{_RUN}(?:(?:{_IN_WORD}|{_IN_NUMBER}){_RUN})*"
    rf"|{_PICTURE}(?:\u200d{_PICTURE}|[{_MARK}])*"
    r"|[\p{Han}\p{Hiragana}]|\p{WB=Katakana}+|\p{Line_Break=Complex_Context}+"
)
_POSSESSIVES = "'s", "\u2019s", "\uff07s"
_STEMMER = PorterStemmer(PorterStemmer.MARTIN_EXTENSIONS)


def words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def terms(text: str) -> list[str]:
    return list(filter(None, map(_term, words(text))))


@functools.lru_cache(maxsize=2**20)
def _term(word: str) -> str | None:
    word = word[:-2] if word.endswith(_POSSESSIVES) else word
    return None if word in STOP_WORDS else _STEMMER.stem(word)
