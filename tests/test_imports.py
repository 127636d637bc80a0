import graphlib

import grimp

from whenwhat_core import PACKAGES


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions, and those only for type checking, count too."""
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len([*graphlib.TopologicalSorter(imports).static_order()]) > 100
