"""Build ONNX graphs that read a table's columns as ``_inputs`` does. No torch.

The graphs compute in float64. Only ``serialization`` and ``pipelines`` need the onnx
package, and they import it when they are called.
"""
