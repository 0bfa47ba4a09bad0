"""The hook for PyInstaller, which finds this folder through an entry point."""


def hook_folders() -> list[str]:
    return list(__path__)
