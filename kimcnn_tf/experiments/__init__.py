"""Cross-validation, the published tables and tuning."""
