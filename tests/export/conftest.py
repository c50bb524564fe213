from tests.exported import *  # noqa: F403
