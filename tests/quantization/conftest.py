import pytest

import rushlight


@pytest.fixture(autouse=True)
def seeded():
    rushlight.manual_seed(0)
