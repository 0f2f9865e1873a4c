"""Render the `name : description` lines of a docstring as a list in the API reference.

Griffe's parser of NumPy docstrings would read each description as a type.
"""

import re

import griffe

HEADING = re.compile(r"^(\w+)\n-{3,}$", re.MULTILINE)
PARAMETER = re.compile(r"^(\w+(?:, \w+)*) : ", re.MULTILINE)


class ParameterListExtension(griffe.Extension):
    def on_instance(self, *, obj, **kwargs):
        if obj.docstring:
            text = HEADING.sub(r"**\1**\n", obj.docstring.value)
            obj.docstring.value = PARAMETER.sub(r"- `\1`: ", text)
