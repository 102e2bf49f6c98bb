"""Benchmarks of fitting on partitions."""
