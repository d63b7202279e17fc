"""Django imports this with the URLs. Each page registers itself."""

from importlib import import_module
from pkgutil import iter_modules

from agentserver.console import pages

for module in iter_modules(pages.__path__):
    import_module(f"{pages.__name__}.{module.name}")
