"""A random forest on the 8x8 digits that come with scikit-learn (UCI; Alpaydin and Kaynak). An epoch adds trees."""

from dataclasses import dataclass

from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier

from searchlab import Context

TRAIN_SIZE = 1400


class DigitsForest:
    """Without `save` and `load`, a sweep finds the best parameters but keeps no weights."""

    @dataclass(frozen=True)
    class Config:  # the space is validated against these fields, and the defaults are trial 0
        max_depth: int = 8
        max_features: float = 0.1

    def __init__(self, config: Config, context: Context) -> None:
        self.pixels, self.labels = load_digits(return_X_y=True)
        self.forest = RandomForestClassifier(0, warm_start=True, random_state=context.seed, **vars(config))

    def step(self) -> dict[str, float]:
        """Add five trees, validate, and return the metrics."""
        self.forest.n_estimators += 5
        self.forest.fit(self.pixels[:TRAIN_SIZE], self.labels[:TRAIN_SIZE])
        return {
            "val/accuracy": self.forest.score(self.pixels[TRAIN_SIZE:], self.labels[TRAIN_SIZE:]),
            "nodes": sum(tree.tree_.node_count for tree in self.forest.estimators_),
        }
