"""The assumptions about Optuna's private API and journal format. Run these before raising its upper bound."""

import inspect

import optuna
import pytest
import toy
from inline import run_inline
from optuna.distributions import FloatDistribution
from optuna.samplers import CmaEsSampler, GPSampler

from searchlab.study.optuna_internals import PickleFreeCmaEsSampler, StudyView, reopen_stored_trial
from searchlab.study.optuna_storage import create_storage, open_study

SPACE = {"x": FloatDistribution(0, 1), "y": FloatDistribution(0, 1)}


def test_reopened_trial_takes_values_and_ends_again():
    storage = create_storage([])
    study = open_study(storage, [1])
    study.tell(study.ask(), 1.0)
    reopen_stored_trial(storage, 0)
    assert [trial.state for trial in study.trials] == [optuna.trial.TrialState.RUNNING]
    storage.set_trial_intermediate_value(0, 5, 2.0)
    study.tell(0, 2.0)
    assert (study.best_value, study.trials[0].intermediate_values) == (2.0, {5: 2.0})


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("sampler_class", [GPSampler, PickleFreeCmaEsSampler])
def test_sampler_reads_trials_from_the_view(sampler_class):
    study = optuna.create_study()
    study.ask()
    trial = study.trials[0]
    completed = [optuna.trial.create_trial(params={"x": x, "y": x}, distributions=SPACE, value=x) for x in (0.1, 0.9)]
    sampler = sampler_class(seed=0, n_startup_trials=2)
    assert sampler.sample_relative(study, trial, SPACE) == {}
    assert sampler.sample_relative(StudyView(study, completed), trial, SPACE).keys() == SPACE.keys()


@pytest.mark.parametrize("name", ["_restore_optimizer", "_init_optimizer", "_split_optimizer_str"])
def test_cmaes_overrides_match_the_base_class(name):
    override = inspect.signature(vars(PickleFreeCmaEsSampler)[name])
    assert list(override.parameters) == list(inspect.signature(getattr(CmaEsSampler, name)).parameters)


def test_optuna_file_backend_reads_the_params_and_events():
    sweep = run_inline(toy.make_space())
    backend = optuna.storages.journal.JournalFileBackend(str(sweep.path / "journal.log"))
    study = optuna.load_study(study_name=None, storage=optuna.storages.JournalStorage(backend))
    assert [trial.params for trial in study.trials] == [trial.params for trial in sweep.trials]
    assert [trial.user_attrs["end"]["state"] for trial in study.trials] == [trial.state for trial in sweep.trials]
    assert study.user_attrs["run"]["finished"]
