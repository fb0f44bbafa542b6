"""A kernel compiler for Tenstorrent chips."""

import pkgutil

# In a checkout, `dialects`, `passes` and `backends` lie beside this folder rather than in it.
__path__ = pkgutil.extend_path(__path__, __name__)
