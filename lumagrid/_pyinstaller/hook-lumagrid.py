"""Kernels and codecs are imported by name, so PyInstaller cannot find them by itself."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

# `nn` would bring PyTorch along, and a program that uses it imports it in the plain way.
_LEFT_OUT = ("lumagrid.nn", "lumagrid._pyinstaller")

hiddenimports = [
    module
    for package in ("lumagrid", "refimpl", "kernels_cpu", "kernels_cuda")
    for module in collect_submodules(package, lambda name: not name.startswith(_LEFT_OUT), "ignore")
]
datas = collect_data_files("lumagrid") + collect_data_files("kernels_cpu")
# The precompiled kernels are known by their source, so that must come too.
module_collection_mode = dict.fromkeys(["refimpl", "kernels_cpu"], "pyz+py")
