from tests.cli.conftest import fruit, houses, shops, ulmus, week  # noqa: F401  (fixtures)
