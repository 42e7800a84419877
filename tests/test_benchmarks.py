"""The arithmetic of the headline. Timings themselves are never tested."""

from benchmarks.headline import compare_stacks, compute_seconds_to_goal
from benchmarks.promoted_scores import iterate_leaders
from benchmarks.stacks import Report
from benchmarks.table import format_table

STOCK_CURVES = [[(10, 0.2), (40, 0.6)], [(20, 0.5), (90, 0.8)]]


def compare_curves(curves):
    runs = [
        {
            name: {"seconds": curve[-1][0] + 1, "curve": curve}
            for name, curve in {"searchlab": ours, "stock": stock}.items()
        }
        for ours, stock in zip(curves, STOCK_CURVES, strict=True)
    ]
    return list(compare_stacks(runs, "stock", ""))


def test_the_goal_is_the_baselines_mean_final_score():
    to_goal, _, whole = compare_curves([[(5, 0.3), (9, 0.7)], [(5, 0.6), (18, 0.9)]])
    assert [(row.cost, row.baseline_cost) for row in (to_goal, whole)] == [(18, 90), (14.5, 66)]
    assert to_goal.description == "To stay at test Jaccard 70.0, 2 runs; 90% interval 4.4x to 5.0x"
    assert "5x less" in format_table([to_goal])


def test_a_mean_that_falls_below_the_goal_again_has_reached_it_but_not_stayed():
    curves = [[(1, 0.9), (2, 0.1), (7, 0.6)], [(1, 0.5)]]
    assert [compute_seconds_to_goal(0.5, curves, must_stay) for must_stay in (False, True)] == [1, 7]


def test_no_speed_up_is_claimed_when_the_mean_misses_the_goal():
    to_goal, *_ = compare_curves([[(1, 0.4)], [(1, 0.9)]])
    assert to_goal.format_cells()[1:] == ["never", "stock", "90 s", ""]


def test_a_stack_is_no_faster_than_itself():
    assert all(row.cost == row.baseline_cost for row in compare_curves(STOCK_CURVES))


def test_only_a_better_validation_score_replaces_the_promoted_model():
    reports = [Report(index, value, 0, index, {}) for index, value in enumerate([0.3, 0.2, 0.3, float("nan"), 0.4])]
    assert [leader.epoch for leader in iterate_leaders(reports)] == [0, 4]
