"""The ``blocks`` directive: an entry for each of cosodkit's own blocks of one kind."""

from typing import get_type_hints

from docutils.nodes import Node
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective
from torch import nn

from cosodkit.registry import is_loaded, list_modules, registration

_ENTRY = """
### `{name}`

{notes}

```{{eval-rst}}
.. autoclass:: cosodkit.{block}
   :members:
   :exclude-members: extra_repr, per_image
   :inherited-members: Module
```
"""


def _entry(name: str, block: type[nn.Module], paper: str) -> str:
    notes = [f"From {paper}."] if paper else []
    if fields := getattr(get_type_hints(block.forward)["return"], "_fields", ()):
        notes.append(f"Its result has the fields `{'`, `'.join(fields)}`.")
    return _ENTRY.format(name=name, block=block.__name__, notes=" ".join(notes))


class Blocks(SphinxDirective):
    required_arguments = 1

    def run(self) -> list[Node]:
        # An installed plugin is listed too, but is not loaded.
        own = {name: registration(name) for name in list_modules() if is_loaded(name)}
        text = "".join(
            _entry(name, block, paper)
            for name, (block, kind, paper) in own.items()
            if kind == self.arguments[0]
        )
        return self.parse_text_to_nodes(text, allow_section_headings=True)


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("blocks", Blocks)
    return {"parallel_read_safe": True}
