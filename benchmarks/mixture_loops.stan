// The per-frame mixture of trainables/vae/mixture.stan, with a loop over frames and dimensions. G must be 1.
data {
  int<lower=1> G, N, D;
  array[G] matrix[N, D] z;
  real<lower=0> min_sigma;
}
parameters {
  array[2] vector[D] mu;
  array[2] vector<lower=min_sigma>[D] sigma;
  vector<lower=0, upper=1>[G] theta;
}
model {
  vector[2] log_weights = [log1m(theta[1]), log(theta[1])]';
  for (k in 1:2) {
    mu[k] ~ normal(0, 2);
    sigma[k] ~ lognormal(0, 1);
  }
  theta ~ beta(2, 2);
  for (n in 1:N) {
    vector[2] joint = log_weights;
    for (k in 1:2) {
      for (d in 1:D) {
        joint[k] += normal_lpdf(z[1, n, d] | mu[k, d], sigma[k, d]);
      }
    }
    target += log_sum_exp(joint);
  }
}
generated quantities {
  array[2] vector[D] means = mu;
  array[2] vector[D] scales = sigma;
  vector[G] weights = theta;
}
