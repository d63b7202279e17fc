"""The pages that span apps. Each app's own pages are in its `admin.py`."""
