import sys
from types import ModuleType

from monai_neurotx.utils import stopping


def test_a_main_module_without_a_spec_is_not_monais_command(monkeypatch):
    del (main := ModuleType("__main__")).__spec__  # as under pdb and in Spyder
    monkeypatch.setitem(sys.modules, "__main__", main)
    hook = sys.excepthook
    stopping.stop_plainly_under_monai()
    assert (stopping.monai_command_line(), sys.excepthook) == ([], hook)
