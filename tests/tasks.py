"""Prompts whose answers copy much of them, so that drafts are accepted."""

import itertools

_EDIT = """Rename the variable `total` to `result`, and change nothing else:

```python
def {name}(values):
    total = 0
    for value in values:
        if value > {least}:
            total = total + value
    return total
```"""
_NAMES = ["add_up", "sum_large", "tally", "count_in"]


def edit(number):
    return [{"role": "user", "content": _EDIT.format(name=_NAMES[number], least=number)}]


_FIELDS = [
    ("first_name", {"enum": ["Ada", "Grace", "Alan"]}, "Ada"),
    ("year_of_birth", {"type": "integer", "minimum": 1800, "maximum": 2000}, 1815),
    ("is_mathematician", {"type": "boolean"}, True),
    ("home_town", {"type": "string", "maxLength": 12}, "London"),
    ("postal_code", {"type": "string", "pattern": "^[0-9]{5}$"}, "10115"),
    (
        "spoken_languages",
        {"type": "array", "items": {"enum": ["English", "French"]}, "maxItems": 2},
        ["English"],
    ),
    ("record_kind", {"const": "biographical summary"}, "biographical summary"),
]
_CHOICES = list(itertools.combinations(_FIELDS, 3))[:20]
# Twenty schemas whose documents are short, and a document of each.
SCHEMAS = [
    {
        "type": "object",
        "properties": {name: schema for name, schema, _ in fields},
        "required": [name for name, _, _ in fields],
        "additionalProperties": False,
    }
    for fields in _CHOICES
]
ANSWERS = [{name: value for name, _, value in fields} for fields in _CHOICES]
