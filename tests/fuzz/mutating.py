"""Make a new input from an old one.

libFuzzer's own changes are not enough. They mostly break the syntax of JSON, and it cannot see
inside a regular expression, so it forgets the examples that would get past one.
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


def mutated(data, examples, chance, mutate_bytes):
    def changed(old):
        if chance.random() < 0.4:
            return mutate_bytes(old)
        start = chance.randint(0, len(old))
        end = start + chance.choice([0, 0, 1, 4, len(old)])
        return old[:start] + chance.choice(PIECES).encode() + old[end:]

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
