"""Make a new input from an old one.

Random bytes mostly break the syntax of JSON, or fail a regular expression. So most changes keep
the structure, and use pieces that mean something to a parser.
"""

import json
from contextlib import suppress

PIECES = [*" \0\r\n\té\x85\u2028²😀\"'\\%&=;:@#?[]{}/.,+-*", "..", "//[", "C:", "__", "a" * 300]
PIECES += ["%00", "%0A", "%2e", "%41", "%5B", "%22", "%5C", "%FF", "%C3%A9", "\\ud800", "${", "<!["]
PIECES += ["&#", "0x", "9" * 30, "9" * 5000, "NaN", "Infinity", "1e999999", "0001-01-01"]
PIECES += ["9999-12-31T23:59:59-23:00"]
VALUES = [
    None,
    True,
    False,
    0,
    -1,
    1.5,
    2**31,
    2**63,
    10**400,
    1e308,
    "",
    [],
    {},
    [[]],
    [None],
    [{}],
]


def mutated(data, examples, chance):
    def changed(old):
        start = chance.randint(0, len(old))
        end = start + chance.choice([0, 0, 1, 4, len(old)])
        other = chance.choice(examples)[chance.randint(0, len(old)) :][: chance.randint(0, 20)]
        piece = chance.choice(PIECES).encode()
        new = chance.choice([piece, piece, piece, other, chance.randbytes(1), b""])
        return old[:start] + new + old[end:]

    if chance.random() < 0.3:
        data = chance.choice(examples)
    if chance.random() < 0.95:
        with suppress(ValueError, RecursionError):
            return _changed_json(data, chance.choice(examples), chance, changed)
    return changed(data)


def _changed_json(data, other, chance, changed):
    root = [json.loads(data)]
    holder, key = chance.choice([*_places(root)])
    other_holder, other_key = chance.choice([*_places([json.loads(other)])])
    step = chance.random()
    if step < 0.4 and isinstance(holder[key], str):
        holder[key] = changed(holder[key].encode()).decode(errors="ignore")
    elif step < 0.65:
        holder[key] = chance.choice(chance.choice([VALUES, PIECES]))
    elif step < 0.75:
        holder[key] = other_holder[other_key]
    elif step < 0.87 and isinstance(holder, dict):
        holder[str(other_key)] = chance.choice([holder[key], other_holder[other_key]])
    elif step < 0.95 and isinstance(holder, dict):
        holder[changed(key.encode()).decode(errors="ignore")] = holder.pop(key)
    elif holder is not root:
        del holder[key]
    return json.dumps(root[0]).encode()


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
