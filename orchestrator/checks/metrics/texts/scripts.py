"""Recognise the scripts that put no spaces between words. The metrics count each of their characters as a word."""

import re

_HAN = (  # With its iteration marks, and Bopomofo.
    "\u3005-\u3007\u3100-\u312f\u31a0-\u31bf\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
)
_KANA = "\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"
_THAI_TO_KHMER = "\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Burmese and Khmer.
_CHINESE = re.compile(f"[{_HAN}]")
_UNSPACED = re.compile(f"[{_HAN}{_KANA}{_THAI_TO_KHMER}]")
_LEAST_SHARE = 0.25  # Below this, a text only quotes a name in such a script.
_LONGEST_WORD = 2  # More characters between two spaces may be several words.


def space_out(text: str) -> str:
    """Put spaces around each character of those scripts."""
    return _UNSPACED.sub(r" \g<0> ", text)


def is_unspaced(text: str) -> bool:
    """Tell whether the text is written in one of them, though it may hold other words too."""
    if not (characters := len(_UNSPACED.findall(text))):
        return False
    pieces = text.split()
    is_cut_into_words = len(pieces) > 1 and all(len(each) <= _LONGEST_WORD for each in pieces if _UNSPACED.search(each))
    return not is_cut_into_words and characters >= _LEAST_SHARE * len(space_out(text).split())


def is_chinese(text: str) -> bool:
    """Tell whether it is unspaced by Chinese characters alone. Japanese has kana among them."""
    others = _UNSPACED.findall(_CHINESE.sub("", text).replace("\u30fb", ""))  # Both put this dot in foreign names.
    return is_unspaced(text) and not others
