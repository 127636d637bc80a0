"""Penn Treebank tokens of a caption, lower case and without punctuation, as COCO scoring has them.

pycocoevalcap gets these from Stanford's tokeniser, which needs Java. The rules here cover what
captions hold; web addresses, emoticons and rare abbreviations may come out differently.
"""

import functools

import regex

_PLAIN = str.maketrans(
    {
        "\u2018": "`",
        "\u2019": "'",
        "\u201c": '"',
        "\u201d": '"',
        "\u2013": ";",
        "\u2014": ";",
        "\u2026": ";",
    }
)
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_ALNUM = r"[\p{L}\p{M}\d]"
_PIECE = rf"(?:[dol]'(?={_ALNUM}{{2}}))?{_ALNUM}+"  # o'clock is one
_TOKEN = regex.compile(
    rf"""
      \b(?:can(?=not\b)|gon(?=na\b)|wan(?=na\b)|got(?=ta\b)|lem(?=me\b)|gim(?=me\b))
    | (?-i:[A-Z]+(?:[&+][A-Z]+)+) | </?[a-z]+>                        # R&B, <unk>
    | \p{{L}}+(?=n't\b) | n't\b | '(?:s|m|d|re|ve|ll)(?!\p{{L}}) | 'n'
    | (?:\p{{L}}\.){{2,}}(?!\p{{L}})                                   # u.s.
    | (?:mrs?|ms|dr|st|jr|sr|etc|vs|ft|inc|co|ltd|prof|mt)\.(?!\p{{L}}{{2}})
    | [a-z]\.(?=\s+\S)                                                 # an initial
    | \d+(?:[.,]\d+)+(?:-{_ALNUM}+)+                                   # 1.5-litre
    | [-+]?\d*(?:[.,:]\d+)+ | [-+]\d+
    | \p{{L}}{_ALNUM}*(?:[.!?]\p{{L}}{_ALNUM}*)+(?:-{_ALNUM}+)*        # a missing space
    | {_PIECE}(?:[-_/]{_PIECE})*
    | [#@]\p{{L}}+ | [?!]+ | \*+ | \S
    """,
    regex.VERBOSE | regex.IGNORECASE,
)
_RUNS = regex.compile(r"\.{2,}|-{2,}")
_DROPPED = regex.compile(r"""['`".?!,:;\-\p{C}]""")


@functools.lru_cache(maxsize=100_000)
def tokenize(caption: str) -> tuple[str, ...]:
    tokens = map(str.lower, _TOKEN.findall(_RUNS.sub(" ", caption.translate(_PLAIN))))
    return tuple(_BRACKETS.get(token, token) for token in tokens if not _DROPPED.fullmatch(token))
