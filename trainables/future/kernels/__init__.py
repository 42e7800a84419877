"""A tuned implementation of the mixture density. Tests compare it with `torch.distributions`."""
