"""A SAHC trial on the plain model, with a stock training loop: the baseline of whole-trial benchmarks.

It has the training recipe too, so that the stock stack can search the same space. NumPy code is shared with `Sahc`.
"""

import copy

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.plain_sahc import PlainSahc
from searchlab.trainables.sahc.config import Config
from searchlab.trainables.sahc.examples import sample_rows
from searchlab.trainables.sahc.serve import score_probabilities
from searchlab.trainables.sahc.smoother import fit_smoother, smooth_probabilities
from searchlab.trainables.sahc.standardization import fit_standardization


class PlainTrial:
    Config = Config

    def __init__(self, config, context):
        if config.balance_classes:
            raise NotImplementedError("The plain model does not implement `balance_classes`.")
        torch.manual_seed(context.seed)
        self.rng = np.random.default_rng(context.seed)
        self.config = config
        self.device = context.device
        self.data = data = context.data
        self.epoch = 0
        self.model = PlainSahc(config, data.input_shape[0], len(data.classes), max(map(len, data.train)))
        self.model.to(self.device)
        self.average = copy.deepcopy(self.model) if config.ema_decay else self.model
        self.optimizer = torch.optim.AdamW(self.model.parameters(), config.lr, weight_decay=config.weight_decay)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, config.halve_lr_every, 0.5)
        self.standardization = fit_standardization(data.train, self.device) if config.standardize else None
        self.smoother = None
        if config.smoother_window:
            phases = [video.phases for video in data.train]
            self.smoother = fit_smoother(phases, len(data.classes), config.smoother_window, is_balanced=False)
        self.train_features = list(map(self.load_features, data.train))
        self.train_phases = [torch.tensor(video.phases, device=self.device) for video in data.train]
        self.val_features = list(map(self.load_features, data.val))

    def load_features(self, video):
        features = video.tensor().to(self.device)
        return (features - self.standardization.mean) * self.standardization.scale if self.standardization else features

    def sample_example(self, index):
        features, phases = self.train_features[index], self.train_phases[index]
        if self.config.stretch > 1:
            rows = sample_rows(self.data.train[index].phases, self.config.stretch, self.rng)
            rows = torch.from_numpy(rows).to(self.device)
            features, phases = features[rows], phases[rows]
        if self.config.feature_shift:
            features = features + self.config.feature_shift * (self.sample_row() - self.sample_row())
        if self.config.feature_dropout:
            features = features * F.dropout(torch.ones_like(features[0]), self.config.feature_dropout)
        return features, phases

    def sample_row(self):
        features = self.train_features[self.rng.integers(len(self.train_features))]
        return features[self.rng.integers(len(features))]

    def step(self):
        self.model.train()
        for index in self.rng.permutation(len(self.train_features)):
            features, phases = self.sample_example(index)
            self.optimizer.zero_grad()
            self.model.compute_loss(self.model(features), phases).backward()
            self.optimizer.step()
        self.scheduler.step()
        self.epoch += 1
        if self.config.ema_decay:
            self.update_average()
        scores = self.score_features(self.val_features, self.data.val)
        return {f"val/{name}": score for name, score in scores.items()}

    @torch.no_grad()
    def update_average(self):
        decay = self.config.ema_decay
        share = (1 - decay) / (1 - decay**self.epoch)
        torch._foreach_lerp_(list(self.average.parameters()), list(self.model.parameters()), share)

    def score(self, videos):
        return self.score_features(map(self.load_features, videos), videos)

    @torch.inference_mode()
    def score_features(self, video_features, videos):
        self.average.eval()
        outputs = (self.average(features)[0].softmax(1).cpu().numpy() for features in video_features)
        probabilities = [smooth_probabilities(rows, self.smoother) for rows in outputs]
        return score_probabilities(probabilities, videos, len(self.data.classes))
