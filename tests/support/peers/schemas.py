"""Seeded JSON Schemas, most of them wrong in some way."""

import random

PIECES = [*"ab-^$.*+?|()[]{}/ #é😀", "(?:", "(?=", "(?<!", "(?P<n>", "(?<n>", "(?i)", "{2}", "{,2}"]
PIECES += ["[a-z]", "[^", "{3,1}", *(f"\\{c}" for c in "dwsbBAZ-_./\\10 ]"), r"\p{L}", r"\ud83d"]
REFERENCES = ["#", "#/", "#/$defs/a", "#/$defs/b", "#/properties/a", "#/allOf/0", "#a", "a", "#/%"]
DIALECTS = [
    f"{scheme}://json-schema.org/{draft}/schema{end}"
    for scheme in ("http", "https")
    for draft in ("draft-04", "draft-07", "draft/2019-09", "draft/2020-12")
    for end in ("", "#")
]
JUNK = [None, True, False, -1, 0, 2, 1.5, "", "a", "date", [], ["a"], ["a", "a"], {}, {"$id": "a"}]
VALUED = """enum const default required examples minimum exclusiveMinimum multipleOf minLength
maxItems uniqueItems format title description nullable id $id $anchor $async $dynamicRef $comment
deprecated discriminator formatMaximum dependencies dependentRequired x-own minContains""".split()  # noqa: SIM905


def random_schemas(count):
    rng = random.Random(1)

    def pattern():
        return "".join(rng.choices(PIECES, k=rng.randint(1, 5)))

    def field(depth):
        if rng.random() < 0.5 or depth > 2:
            return rng.choice(
                [
                    ("type", rng.choice(["string", "int", ["string", "null"], [], "null"])),
                    ("pattern", pattern()),
                    ("$ref", rng.choice(REFERENCES)),
                    ("$schema", rng.choice(DIALECTS)),
                    *[(rng.choice(VALUED), rng.choice(JUNK))] * 2,
                ]
            )
        inner = schema(depth + 1) if rng.random() < 0.9 else rng.choice(JUNK)
        return rng.choice(
            [
                (rng.choice(["items", "not", "if", "then", "additionalProperties"]), inner),
                (rng.choice(["items", "allOf", "anyOf", "oneOf", "prefixItems"]), [inner]),
                *[(rng.choice(["properties", "$defs"]), {rng.choice("ab"): inner})] * 2,
                ("patternProperties", {pattern(): inner}),
            ]
        )

    def schema(depth):
        return dict(field(depth) for _ in range(rng.randint(1, 2)))

    return [schema(0) for _ in range(count)]
