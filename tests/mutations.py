"""Seeded damage to text, to JSON values and to files."""

import json
import re

ODD = [
    *"()[]{}#;:=?\"'`\\,.-_ \t\n\r\0\x1c\x85\xa0\u2028\ufeff\ud83d\udc00İß٣²中🙂",
    *("\r\n", "\\ud83d", "\\u0000", "{0}", "%s", "NaN", "1e999", "9" * 5000),
]
_TOKEN = re.compile(r"\w+\s*|\W\s*")
_RAW = re.compile(r'"<raw>(.*?)</raw>"')


def raw(text):
    """Stands for JSON that Python cannot write. `dumps` puts it in."""
    return f"<raw>{text}</raw>"


def dumps(value, indent=None):
    return _RAW.sub(r"\1", json.dumps(value, indent=indent))


_VALUES = [
    *(None, True, False, 0, -1, 1.5, 2**64, 10**400, float("nan"), float("inf")),
    *("", " ", "\0", "\ud83d", "0", "x" * 5000, [], [[]], [None], {}, {"\udc00": {}}),
    *(raw("9" * 5000), raw("1e999"), *(raw("[" * n + "]" * n) for n in (500, 5000))),
]


def mutated_text(rng, text, words=()):
    """Cuts, deletes, repeats, swaps, replaces, inserts or nests tokens, up to three times."""
    tokens = _TOKEN.findall(text)
    for _ in range(rng.choice([1, 1, 2, 3])):
        tokens = tokens or [""]
        at, other = rng.randrange(len(tokens)), rng.randrange(len(tokens))
        span = slice(at, at + rng.choice([1, 1, 2, 5, 30]))
        match rng.randrange(8):
            case 0:
                del tokens[at:]
            case 1:
                del tokens[span]
            case 2:
                tokens[span] *= rng.choice([2, 2, 50])
            case 3:
                tokens[at], tokens[other] = tokens[other], tokens[at]
            case 4:
                tokens[at] = tokens[other]
            case 5:
                (left, right), depth = rng.choice(["()", "[]", "{}"]), rng.choice([1, 3000])
                tokens[span] = [left * depth, *tokens[span], right * depth]
            case _:
                tokens.insert(at, rng.choice(rng.choice([ODD, words or ODD])))
    return "".join(tokens)


def mutated_value(rng, value, words=()):
    """Returns a copy in which one part, at any depth, is gone, doubled, damaged or replaced."""
    if isinstance(value, str) and rng.random() < 0.8:
        return mutated_text(rng, value, words)
    if not (value and isinstance(value, list | dict)) or rng.random() < 0.04:
        return rng.choice(_VALUES)
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    match rng.randrange(12):
        case 0:
            del copy[key]
        case 1 if isinstance(copy, list):
            copy.insert(rng.randrange(len(copy)), copy[key])
        case _:
            copy[key] = mutated_value(rng, copy[key], words)
    return copy


def saved(rng, text):
    """Encodes a text, at times as another editor would, and at times badly."""
    match rng.randrange(20):
        case 0:
            return text.replace("\n", "\r\n").encode("utf-8-sig")
        case 1:
            return text.encode("utf-16")[: rng.choice([None, -1])]
        case 2:
            return text.encode()[: rng.randrange(len(text) + 1)]
        case 3:
            return mutated_text(rng, text).encode(errors="surrogatepass")
        case 4:
            data, at = text.encode(), rng.randrange(len(text) + 1)
            return data[:at] + rng.randbytes(2) + data[at + 1 :]
    return text.encode()


def is_text(text):
    """Whether a tokenizer or a UTF-8 file would take it."""
    return not re.search("[\ud800-\udfff]", text)
