import json
import math

import pytest

from searchlab.study import events
from searchlab.study.journal import JournalWriter, read_events
from searchlab.study.trial import AssessmentResult, Epoch, KeptFiles, ResumePoint

STUDY = {"op_code": 2, "study_id": 0}
TRIAL = {"op_code": 8, "trial_id": 3}
EPOCH = {"number": 2, "metrics": {"a": math.nan, "b": -math.inf}, "seconds": 0.5, "time": 9.0, "checkpoint": None}
START = {"params": {"x": [1, 2.0, math.inf], "y": {"z": None}}, "seed": 1, "started": 9.0}
END = {"state": "failed", "error": "non-UTF-8 path \udcff", "out_of_time": False, "time": 9.0, "keeps_best": False}
START |= {"has_read_epochs": False}
END |= {"keeps_resume": False}
REOPENED = {"trial_number": 3, "keeps_resume": True}
EXTENDED = {"outdated_epochs": {3: 9}, "numbers_without_checkpoint": [1], "is_widened": True}
ASSESSMENT = {"settings": {"n": 1}, "metrics": {"a": math.nan}, "checkpoint": "c", "artifacts": "a", "error": None}
RUN = {"finished": False, "problem": None, "elapsed": 1.5}
KEPT = {"checkpoint": "c", "epoch": 2, "file_epochs": {"model.pt": 2, "last.pt": None}}
ADDED = {"epoch_number": 2, "metrics": {"a": 1.0}}
STORED_FORMS = [
    (events.TrialStarted(trial_number=3, **START), TRIAL, {"start": START}),
    (events.EpochReported(trial_number=3, epoch=Epoch(**EPOCH)), TRIAL, {"epoch 2": EPOCH | {"elapsed": 0.0}}),
    (
        events.ResumePointSaved(trial_number=3, resume_point=ResumePoint("c", 2, 5)),
        TRIAL,
        {"resume": {"checkpoint": "c", "epoch": 2, "size_bytes": 5}},
    ),
    (events.FilesKept(trial_number=3, files=KeptFiles(**KEPT)), STUDY, {"kept 3": KEPT}),
    (events.MetricsAdded(trial_number=3, **ADDED), TRIAL, {"metrics": ADDED}),
    (events.PauseChanged(trial_number=3, is_paused=True), TRIAL, {"paused": True}),
    (events.ControlSelected(trial_number=3), STUDY, {"control": 3}),
    (events.RoundStarted(numbers=[3, 1]), STUDY, {"round": [3, 1]}),
    (events.ParamsEnqueued(params=START["params"]), STUDY, {"enqueued": START["params"]}),
    (events.RequestApplied(request_id="1-a"), STUDY, {"request": "1-a"}),
    (events.TrialEnded(trial_number=3, **END), TRIAL, {"end": END}),
    (events.EpochsRead(trial_number=3), TRIAL, {"epochs_read": {}}),
    (events.TrialReopened(**REOPENED), STUDY, {"reopened 3": REOPENED}),
    (events.SpaceExtended(**EXTENDED), STUDY, {"extended": EXTENDED}),
    (events.TrialAssessed(trial_number=3, result=AssessmentResult(**ASSESSMENT)), STUDY, {"assessed 3": ASSESSMENT}),
    (events.InputsChanged(digests={"\udcff": "1f", "b": None}), STUDY, {"inputs": {"\udcff": "1f", "b": None}}),
    (events.ResourcesAssigned(resources={"cpu": 1, "gpu": 0.5}), STUDY, {"resources": {"cpu": 1, "gpu": 0.5}}),
    (events.RunStateChanged(**RUN), STUDY, {"run": RUN}),
    (events.FinalistCountChanged(count=2), STUDY, {"finalists": {"count": 2}}),
]


def write_batch(path, logs, offset=0):
    path.touch()
    writer = JournalWriter(path, offset)
    writer.write_batch(logs)
    writer.close()


def test_every_event_type_has_a_stored_form():
    assert {type(event) for event, _, _ in STORED_FORMS} == set(events.EVENT_TYPES.values())


@pytest.mark.parametrize(("event", "target", "attribute"), STORED_FORMS)
def test_event_round_trips_through_its_stored_form(tmp_path, event, target, attribute):
    log = event.to_log()
    assert target.items() <= log.items()
    assert json.dumps(log["user_attr"]) == json.dumps(attribute)
    write_batch(tmp_path / "journal", [log])
    parsed_events, _ = read_events(tmp_path / "journal", 0)
    assert repr(list(parsed_events)) == repr([event])  # NaN is not equal to itself


def test_reader_skips_other_attributes_and_uncommitted_lines(tmp_path):
    path = tmp_path / "journal"
    event = events.FinalistCountChanged(count=2)
    write_batch(path, [TRIAL | {"user_attr": {"note": "text"}}, {"param_name": "user_attr"}, event.to_log()])
    committed_size = path.stat().st_size
    with path.open("a") as file:
        print(json.dumps(events.FinalistCountChanged(count=1).to_log()), file=file)
    parsed_events, offset = read_events(path, 0)
    assert list(parsed_events) == [event]
    assert offset == committed_size
