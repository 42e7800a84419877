"""Train random configurations of a space in full, and save their curves for `benchmarks.search --recorded`.

python -m benchmarks.search_record sahc --set data=NAME --set epochs=30 --set trials=100 --out FILE.json
"""

import argparse
import json
import random
import sys
from itertools import islice
from pathlib import Path

from optuna.distributions import distribution_to_json

from searchlab.space.document import SpaceDocument, parse_assignment
from searchlab.space.parsing import parse_space
from searchlab.space.plan import create_plan
from searchlab.study.suggestions import Suggester
from searchlab.trainable import Context


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space", help="a space without conditional parameters")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    document = SpaceDocument.read(options.space)
    for assignment in options.set:
        document.set_value(*parse_assignment(assignment))
    plan = create_plan(document, parse_space(document))
    space = plan.space
    data = plan.dataset.for_trials() if plan.dataset else None
    distributions = Suggester(plan.search_space, [], space.seed).distributions
    recording = {
        "distributions": {name: distribution_to_json(distribution) for name, distribution in distributions.items()},
        "params": [],
        "loss": [],
    }
    for params in islice(plan.search_space.iter_samples(random.Random(space.seed)), space.trial_budget):
        trainable = plan.spec.create_trainable(params, Context(data, "cpu", space.seed, space.epochs))
        recording["params"].append({name: params[name] for name in distributions})
        recording["loss"].append([-space.signs[0] * trainable.step()[space.metric[0]] for _ in range(space.epochs)])
        options.out.write_text(json.dumps(recording))
        print(f"{len(recording['loss'])} of {space.trial_budget}", file=sys.stderr)


if __name__ == "__main__":
    main()
