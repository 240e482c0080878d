"""Lists the TensorFlow op types that can be imported."""

from converter.frontend.tensorflow import importer  # noqa: F401  (it registers the ops)
from converter.frontend.tensorflow.registry import IMPORTERS
from converter.frontend.tensorflow.tracer import HANDLERS

print("\n".join(sorted(name for name in IMPORTERS | HANDLERS if not name.startswith("_"))))
