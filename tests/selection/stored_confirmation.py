"""A confirmation with the keys of `confirmation.json`, format 1."""

STORED_CONFIRMATION = {
    "metric": "loss",
    "mode": "min",
    "seeds": [7, 8],
    "videos": [],
    "error_rate": 0.05,
    "configurations": [
        {
            "label": "trial 0",
            "params": {},
            "trial": 0,
            "swept": 1.0,
            "values": [1.1, 1.3],
            "score": {"mean": 1.2, "low": 0.9, "high": 1.5},
        },
        {
            "label": "defaults",
            "params": {},
            "trial": None,
            "swept": None,
            "values": [None, 2.0],
            "score": {"mean": 2.0, "low": None, "high": None},
        },
        {"label": "trial 9", "params": {}, "trial": 9, "swept": 3.0, "values": [None, None], "score": None},
    ],
    "differences": [
        {
            "first": "trial 0",
            "second": "defaults",
            "over_seeds": None,
            "over_videos": None,
            "on_these_videos": False,
            "detected": False,
        }
    ],
    "overstatement": {"mean": 0.2, "low": -0.1, "high": 0.5},
    "verdict": "A tie.",
    "folder": "confirm/sweep-confirm-000000",
    "kept_trial": 0,
    "top": 3,
    "stale": False,
}
