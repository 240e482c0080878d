import sys

import pytest

from converter.errors import InvalidOptionError, ScopeFuseError
from converter.scope import ScopeBasePass, ScopeFusionPassRegistry, load_passes, register_scope_fusion_pass

PLUGIN = """
from converter.scope import *

@register_scope_fusion_pass(general=GENERAL)
class MyLSTMCell(ScopeBasePass):
    def generate_fusion_result(self, group):
        return None

class Helper(MyLSTMCell):
    pass

@register_lowering("com.example", "Op")
def lower(x):
    return x
"""


def make(name, general=True, **members):
    cls = type(name, (ScopeBasePass,), {"generate_fusion_result": lambda self, group: None, **members})
    return register_scope_fusion_pass(general)(cls)


def order(*passes, **switches):
    registry = ScopeFusionPassRegistry()
    for item in passes:
        registry.register(item)
    return [item.name for item in registry.select(**switches).passes]


def test_order_is_that_of_registration_unless_declared():
    assert order(make("C"), make("A"), make("B")) == ["c", "a", "b"]
    assert order(make("C", after="b"), make("A"), make("B"), make("D", before=["a"])) == ["b", "c", "d", "a"]


def test_switches():
    passes = make("On"), make("Off", general=False, before="on")
    assert order(*passes) == ["on"]
    assert order(*passes, enable=["off"]) == ["off", "on"]
    assert order(*passes, disable=["on"]) == []


@pytest.mark.parametrize(
    ("passes", "switches", "words"),
    [
        ([make("Gelu")], {"enable": ["gelus"]}, "Did you mean 'gelu'"),
        ([make("Gelu")], {"disable": ["gelus"]}, "Did you mean 'gelu'"),
        ([make("A")], {"enable": ["a"], "disable": ["a"]}, "both enabled and disabled"),
        ([make("A"), make("A")], {}, "two passes are named 'a'"),
        ([make("A", after="zz")], {}, "no pass 'zz' for 'a' to run after"),
        ([make("A", after="b"), make("B", after="a")], {}, "a after b after a"),
        ([type("Abstract", (ScopeBasePass,), {})], {}, "generate_fusion_result"),
        ([print], {}, "is not a plugin"),
    ],
)
def test_mistakes_are_errors(passes, switches, words):
    with pytest.raises(InvalidOptionError, match=words):
        order(*passes, **switches)


def test_a_plugin_is_loaded_by_file_or_module_and_does_not_leak(tmp_path, monkeypatch):
    (path := tmp_path / "leak_test_plugin.py").write_text(PLUGIN.replace("GENERAL", "True"))
    monkeypatch.syspath_prepend(tmp_path)
    built_in = list(load_passes().known)
    last = [each.name for each in load_passes().passes if each.last]
    for plugins in ([path, str(path)], ["leak_test_plugin"], ["leak_test_plugin"]):
        loaded = load_passes(plugins)
        assert list(loaded.known) == [*built_in[: -len(last)], "my_lstm_cell", *last]
        assert list(loaded.lowerings) == [("com.example", "Op")]
        assert (list(load_passes().known), load_passes().lowerings) == (built_in, {})


def test_a_file_is_read_anew_and_as_editors_save_it(tmp_path):
    (path := tmp_path / "my plugin.py").write_text(PLUGIN.replace("GENERAL", "True "))
    assert order(path) == ["my_lstm_cell"]
    path.write_text(PLUGIN.replace("GENERAL", "False"), encoding="utf-8-sig", newline="\r\n")
    assert order(path) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = 1", "has no class with @register_scope_fusion_pass"),
        ("x = (", "SyntaxError"),
        ("\nimport no_such_library", r"No module named 'no_such_library' \(p.py, line 2\)"),
        (PLUGIN.replace("(general=GENERAL)", ""), "with the parentheses"),
    ],
)
def test_a_broken_file_is_bad_input(tmp_path, text, words):
    (tmp_path / "p.py").write_text(text)
    with pytest.raises(InvalidOptionError, match=words):
        order(tmp_path / "p.py")


@pytest.mark.parametrize(("name", "words"), [("missing.py", "is not a file"), ("no_such.module", "no module")])
def test_a_missing_plugin_is_bad_input(name, words):
    with pytest.raises(ScopeFuseError, match=words) as raised:
        order(name)
    assert raised.value.exit_status == 2


def test_a_file_may_import_the_modules_beside_it(tmp_path):
    (tmp_path / "beside_the_plugin.py").write_text("GENERAL = True")
    (tmp_path / "p.py").write_text("from beside_the_plugin import GENERAL" + PLUGIN)
    assert order(tmp_path / "p.py") == ["my_lstm_cell"]
    assert str(tmp_path) not in sys.path


def test_a_file_with_only_kernels_is_a_plugin(tmp_path):
    (tmp_path / "p.py").write_text("from converter import kernel\n\nsilu = kernel.register_kernel('silu')(print)")
    assert order(tmp_path / "p.py") == []
