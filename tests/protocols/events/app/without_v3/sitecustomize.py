"""Makes the installed LangGraph look like one that has dropped the v3 API."""

import sys

from langgraph.pregel import Pregel

for method in ("stream_events", "astream_events", "_pregel_stream_v3", "_apregel_stream_v3"):
    if method in vars(Pregel):
        delattr(Pregel, method)
for module in [name for name in sys.modules if name.startswith("langgraph.stream")]:
    sys.modules[module] = None
