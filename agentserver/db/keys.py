"""Small index keys for looking rows up by a shortened id, or by a name in any letter case.

A query must use the same expression as its index, so both take it from here.
"""

from typing import Any

from django.db.models import Func, TextField


class ShortId(Func):
    """The last eight characters of a UUID, which is how the admin shows it."""

    template = '(right((%(expressions)s)::text, 8) COLLATE "C")'
    output_field: Any = TextField()


class NameKey(Func):
    """The start of a name in lower case. A whole name may be longer than an index row."""

    template = '(left(lower(%(expressions)s), 100) COLLATE "C")'
    output_field: Any = TextField()
