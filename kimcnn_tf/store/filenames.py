"""The files of a version folder. docs/format.md describes them."""

METADATA = "metadata.json"
VOCABULARY = "vocabulary.json"
WEIGHTS = "assets/weights.safetensors"  # an asset, so that the SavedModel needs no copy of its own
TABLE = "table.safetensors"
GRAPH = "saved_model.pb"
WARMUP = "assets.extra/tf_serving_warmup_requests"
