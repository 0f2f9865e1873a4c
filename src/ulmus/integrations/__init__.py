"""Adapters to other libraries. Each requires the extra of the same name, such as ulmus[onnx]."""

__all__: list[str] = []
