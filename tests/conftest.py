"""Settings for the whole suite."""

import gc

# As in `convert-model`: the default threshold has the libraries' million objects scanned over and over.
gc.set_threshold(200_000, 20, 100)


def pytest_collection_finish():
    gc.freeze()
