import sys
from importlib import import_module

import pytest


def test_sktime_import_error_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sktime.forecasting.base", None)
    monkeypatch.delitem(sys.modules, "ulmus.integrations.sktime", raising=False)
    with pytest.raises(ImportError, match=r"pip install 'ulmus\[sktime\]'"):
        import_module("ulmus.integrations.sktime")


def test_onnx_import_error_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "ulmus.integrations.onnx", raising=False)
    with pytest.raises(ImportError, match=r"pip install 'ulmus\[onnx\]'"):
        import_module("ulmus.integrations.onnx")
