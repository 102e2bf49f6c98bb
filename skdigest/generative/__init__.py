"""Synthetic rows and images."""

from skdigest.generative.dragan import DRAGANSampler

__all__ = ["DRAGANSampler"]
