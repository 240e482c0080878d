import grimp
import networkx as nx


def test_no_files_import_each_other_in_a_circle():
    found = grimp.build_graph("converter", "fusion_patterns", cache_dir=None)
    imports = nx.DiGraph({module: found.find_modules_directly_imported_by(module) for module in found.modules})
    assert imports.number_of_edges() > 1000
    assert [sorted(circle) for circle in nx.strongly_connected_components(imports) if len(circle) > 1] == []
