from tests.cuda.fixtures import host  # noqa: F401
