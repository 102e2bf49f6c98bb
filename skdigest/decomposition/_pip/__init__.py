"""The models and algorithms of ``PIPDimensionSelector``."""
