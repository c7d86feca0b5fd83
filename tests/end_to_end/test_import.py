def test_import_loads_no_compiler_or_framework(run):
    modules = run("-c", "import sys, feedline; print(*sys.modules)").split()
    assert "feedline" in modules
    assert not {"numba", "llvmlite", "torch", "jax"} & set(modules)
