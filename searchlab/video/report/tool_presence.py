"""The tool-presence metrics that the VAE reports, beside their baselines."""

from searchlab.report.blocks import Blocks, Table
from searchlab.report.cells import Cell
from searchlab.study.sweep import Sweep

# The VAE names its metrics `val/{measure}_{method}`.
MEASURE_TITLES = {"ap": "AP", "share": "share", "auroc": "AUROC"}
METHOD_TITLES = {
    "direct": "encodings, by cosine",
    "future": "future prediction",
    "pca": "baseline: principal components, by cosine",
    "mcmc": "mixture",
    "pca_mcmc": "baseline: mixture on principal components",
}
"""Each baseline follows the methods that it is compared with."""
BASELINES = {"direct": "pca", "future": "pca", "mcmc": "pca_mcmc"}


def list_label_warnings(sweep: Sweep) -> list[str]:
    """Return a warning if the sweep's objective is a tool-presence metric, which requires labels."""
    metric = sweep.space.metric[0]
    if metric not in {f"val/{measure}_{method}" for measure in MEASURE_TITLES for method in METHOD_TITLES}:
        return []
    return [
        f"Selecting the trial and its epoch by {metric} uses the validation labels. "
        "The result is not label-free, even though training may be."
    ]


def build_tool_presence_section(sweep: Sweep) -> Blocks:
    trial = next(iter(sweep.finalists), sweep.best)
    if not trial or "val/ap_chance" not in trial.metrics:
        return
    aps = {method: trial.metrics[f"val/ap_{method}"] for method in METHOD_TITLES if f"val/ap_{method}" in trial.metrics}
    rows: list[list[Cell]] = []
    for method, ap in aps.items():
        scores = [trial.metrics.get(f"val/{measure}_{method}") for measure in MEASURE_TITLES]
        baseline_ap = aps.get(BASELINES.get(method, ""))
        rows.append([METHOD_TITLES[method], *scores, None if baseline_ap is None else ap - baseline_ap])
    rows.append(["baseline: chance", trial.metrics["val/ap_chance"], 0.0, 0.5, None])
    caption = f"Trial {trial.number} on the validation frames. Share is (AP - chance) / (1 - chance)."
    if trial.metrics.get("mixture/converged", 1) < 1:  # the mean over folds
        caption += " Its mixture did not converge, and has no score."
    if "mcmc" in aps and "pca_mcmc" not in aps:
        caption += " The mixture's baseline did not converge, so the mixture's gain is unknown."
    header = ["method", *MEASURE_TITLES.values(), "AP over its baseline"]
    yield Table("tools", " ".join([caption, *list_label_warnings(sweep)]), header, rows)
